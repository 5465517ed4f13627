package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/files"
)

// input is an inbox item with the contents of its files.
type input struct {
	*envelope.InboxItem
	files []file
}

// file is an attachment. It has either its Data, or a URL that is left for the agent to fetch.
type file struct {
	MediaType string `json:"mediaType,omitempty"`
	Name      string `json:"name,omitempty"`
	Data      []byte `json:"data,omitempty"`
	URL       string `json:"url,omitempty"`
}

func (f file) isImage() bool { return strings.HasPrefix(f.MediaType, "image/") }

func (f file) isText() bool {
	return f.URL == "" && (strings.HasPrefix(f.MediaType, "text/") || f.MediaType == "application/json") && jsonx.ValidUTF8(f.Data)
}

// text returns a text file as it goes into a prompt.
func (f file) text() string {
	if f.Name == "" {
		return string(f.Data)
	}
	return fmt.Sprintf("<file name=%q>\n%s\n</file>", f.Name, f.Data)
}

func readInput(ctx context.Context, backend Backend, item *envelope.InboxItem) (input, error) {
	files, err := readFiles(ctx, backend, item.SessionID, jsonx.Value(item.Payload).Object().Get("attachments"))
	return input{item, files}, err
}

// readFiles returns the files that it could read, and an error for each of the others.
func readFiles(ctx context.Context, backend Backend, session string, attachments jsonx.Value) (read []file, failures error) {
	for _, item := range attachments.Items() {
		var about envelope.Attachment
		err := jsonx.Unmarshal(item, &about)
		f := file{Name: about.Name}
		switch {
		case err != nil:
		case about.FileID != "":
			f.MediaType, f.Data, err = backend.File(ctx, session, about.FileID)
		case strings.HasPrefix(about.URL, "https://"), strings.HasPrefix(about.URL, "http://"):
			f.MediaType, f.URL = about.MediaType, about.URL
		default: // a stock NATS client may have sent it
			f.MediaType, f.Data, err = files.Inline(about)
		}
		if f.MediaType, _, _ = strings.Cut(f.MediaType, ";"); err != nil {
			failures = errors.Join(failures, fmt.Errorf("reading the file %q: %w", f.Name, err))
		} else {
			read = append(read, f)
		}
	}
	return read, failures
}

// answerValue returns the value of an answer, or else its text.
func answerValue(item *envelope.InboxItem) jsonx.Value {
	if value := jsonx.Value(item.Value); value.Present() {
		return value
	}
	return jsonx.String(item.Text)
}

// editedInput returns the arguments with which an approval wants a call to run, or nil.
func editedInput(item *envelope.InboxItem) jsonx.Value {
	if edited := jsonx.Value(item.Value).Object().Get("updatedInput", "editedArgs"); edited.IsObject() {
		return edited
	}
	return nil
}

// allowsAlways reports whether an answer is also for later requests of the same kind.
func allowsAlways(item *envelope.InboxItem) bool {
	return jsonx.Value(item.Value).Object().Get("always").True()
}

// promptBlocks returns a prompt as content blocks, after those of earlier files. block returns nil for a file that the
// agent cannot take, which is an error unless it is an earlier one.
func promptBlocks(item input, earlier []file, block func(file) object) (blocks []object, err error) {
	for i, f := range slices.Concat(earlier, item.files) {
		if f.isText() {
			blocks = append(blocks, object{"type": "text", "text": f.text()})
		} else if b := block(f); b != nil {
			blocks = append(blocks, b)
		} else if i >= len(earlier) {
			return nil, fmt.Errorf("this agent cannot take the file %q of the type %q", f.Name, f.MediaType)
		}
	}
	if item.Text != "" {
		blocks = append(blocks, object{"type": "text", "text": item.Text})
	}
	return blocks, nil
}
