package adapt

import (
	"encoding/base64"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// RequireText returns an error unless each of the members is text that is not empty.
func RequireText(record jsonx.Object, what string, members ...string) error {
	for _, name := range members {
		if !HasText(record.Get(name)) {
			return fmt.Errorf("%s needs the text %q", what, name)
		}
	}
	return nil
}

// LooksRandom reports whether an id is long enough to have been drawn at random, so that no other run has it.
func LooksRandom(id jsonx.Value) bool { return len(id.Bytes()) >= 20 }

// HasText reports whether v is a string that is not empty.
func HasText(v jsonx.Value) bool { return v.IsString() && len(v) > len(`""`) }

// Content splits a message's content, a string or a list of blocks, into its text and a list of the other blocks as
// attachments.
func Content(content jsonx.Value) (text string, attachments jsonx.Value) {
	if !content.IsArray() {
		return content.Text(), nil
	}
	var texts, others []string
	for _, item := range content.Items() {
		block := item.Object()
		if block.Text("type") == "text" {
			texts = append(texts, block.Text("text"))
			continue
		}
		about, _ := Attachment(block)
		if len(about) > 0 {
			others = append(others, string(about.JSON()))
		}
	}
	if len(others) > 0 {
		attachments = jsonx.Value("[" + strings.Join(others, ",") + "]")
	}
	return strings.Join(texts, "\n"), attachments
}

// Attachment describes a block that is not text, and reports whether the block holds a file's content. That becomes a
// data: URL, which the publisher moves to the object store.
func Attachment(block jsonx.Object) (about Fields, inline bool) {
	source := block.Get("source").Object()
	block = append(source, block...)
	mediaType, url := block.Text("mimeType", "media_type", "mediaType"), block.Text("url", "value")
	switch data := block.Text("data", "value"); {
	case strings.HasPrefix(url, "data:"):
		inline = true
	case source.Text("type") == "text":
		url, inline = "data:"+mediaType+";base64,"+base64.StdEncoding.EncodeToString([]byte(data)), true
	case data != "" && mediaType != "" && isBase64(data):
		url, inline = "data:"+mediaType+";base64,"+data, true
	default:
		url = WebURL(url)
	}
	return Fields{}.Text("type", block.Text("type")).Text("mediaType", mediaType).Text("name", block.Text("filename", "title")).Text("url", url), inline
}

func isBase64(text string) bool {
	_, err := io.Copy(io.Discard, base64.NewDecoder(base64.StdEncoding, strings.NewReader(text)))
	return err == nil
}

// splitFiles takes the blocks that hold files out of a tool's output.
func splitFiles(output jsonx.Value) (rest, attachments jsonx.Value) {
	var kept, files []string
	for _, item := range output.Items() {
		if block := item.Object(); slices.Contains([]string{"image", "audio", "document"}, block.Text("type")) {
			if about, inline := Attachment(block); inline {
				files = append(files, string(about.JSON()))
				continue
			}
		}
		kept = append(kept, string(item))
	}
	if files == nil {
		return output, nil
	}
	return jsonx.Value("[" + strings.Join(kept, ",") + "]"), jsonx.Value("[" + strings.Join(files, ",") + "]")
}

// WebURL returns a URL that points to the web, and "" for any other, such as one with inline data.
func WebURL(url string) string {
	if strings.HasPrefix(url, "https://") || strings.HasPrefix(url, "http://") {
		return url
	}
	return ""
}

// Describe returns a string's text, and any other value as JSON.
func Describe(v jsonx.Value) string {
	if v.IsString() {
		return v.Text()
	}
	return string(jsonx.Compact(v))
}

// LastLine keeps progress small: each update repeats all the output so far.
func LastLine(text string) string {
	const most = 200
	text = strings.TrimSpace(text)
	text = text[strings.LastIndexByte(text, '\n')+1:]
	return strings.ToValidUTF8(text[:min(len(text), most)], "")
}

// ReadTime reads RFC 3339 (also with a space, or a zone like +0200), or Unix milliseconds or seconds, and gives the zero time for anything else.
func ReadTime(v jsonx.Value) time.Time {
	var t time.Time
	if v.IsString() {
		text := strings.Replace(v.Text(), " ", "T", 1)
		if t, _ = time.Parse(time.RFC3339Nano, text); t.IsZero() {
			t, _ = time.Parse("2006-01-02T15:04:05Z0700", text)
		}
	}
	if n := Amount(v); n > 1e11 {
		t = time.UnixMilli(int64(n))
	} else if n > 0 {
		t = time.UnixMilli(int64(n * 1e3))
	}
	if t = t.UTC(); t.Year() < 2000 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}

// Amount reads a number that cannot be negative, which some encoders put in quotes. Anything else is 0.
func Amount(v jsonx.Value) float64 {
	if v.IsString() {
		v = v.Bytes()
	}
	if n, ok := v.Float(); ok && n > 0 && n < 1<<53 {
		return n
	}
	return 0
}

// Usage counts tokens: uncached input, output, cache reads, cache writes and reasoning.
type Usage [5]int64

var usageNames = [len(Usage{})]string{"inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "reasoningTokens"}

// Plus adds the counts that from has under names, which are in the order of Usage.
func (u Usage) Plus(from jsonx.Object, names ...string) Usage {
	for i, name := range names {
		u[i] += int64(Amount(from.Get(name)))
	}
	return u
}

// JSON returns the canonical usage object, or nil if nothing was counted.
func (u Usage) JSON() jsonx.Value {
	var f Fields
	for i, n := range u {
		f = f.Number(usageNames[i], float64(n))
	}
	return f.JSON()
}
