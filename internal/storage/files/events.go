package files

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// carriers are the types of the events that can have attachments.
var carriers = []string{
	envelope.ToolResult, envelope.ModelCompleted, envelope.TurnStarted, envelope.TurnSubmitted, envelope.PromptSent,
	envelope.RewindRequested, envelope.ToolFailed, envelope.MessagesSnapshot, envelope.FileStored,
}

func mayHaveAttachments(e *envelope.Event) bool {
	return e.Type != envelope.ModelDelta && slices.Contains(carriers, e.Type) && bytes.Contains(e.Payload, []byte(`"attachments"`))
}

// MayBeInline reports quickly whether an event may have the content of a file in it.
func MayBeInline(e *envelope.Event) bool {
	return mayHaveAttachments(e) && bytes.Contains(e.Payload, []byte(`"data:`)) && jsonx.Valid(e.Payload)
}

// Inline returns the media type and the content of a file that has a data: URL.
func Inline(file envelope.Attachment) (mediaType string, data []byte, err error) {
	inline, isData := strings.CutPrefix(file.URL, "data:")
	header, content, ok := strings.Cut(inline, ",")
	content, err = url.PathUnescape(content)
	data = []byte(content)
	mediaType, encoded := strings.CutSuffix(header, ";base64")
	if encoded && err == nil {
		data, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(content, "=\r\n"))
	}
	if err != nil || !ok || !isData {
		return "", nil, fmt.Errorf("%w, %.80q, has a data: URL that cannot be decoded", ErrInvalid, file.Name)
	}
	return cmp.Or(file.MediaType, mediaType), data, nil
}

// PutURL stores the content of a file that has a data: URL, and returns any other file as it is.
func PutURL(put PutObject, file envelope.Attachment) (envelope.Attachment, error) {
	if !strings.HasPrefix(file.URL, "data:") {
		return file, nil
	}
	mediaType, data, err := Inline(file)
	if err != nil {
		return file, err
	}
	stored, err := Put(put, mediaType, data)
	stored.Name = file.Name
	return stored, err
}

// Extract stores the files whose content is in an event, and returns a copy of the event that has their ids instead.
func Extract(put PutObject, e *envelope.Event) (*envelope.Event, error) {
	if !MayBeInline(e) {
		return e, nil
	}
	payload, err := eachAttachment(jsonx.Value(e.Payload), func(about jsonx.Object) (jsonx.Object, error) {
		file, err := PutURL(put, envelope.Attachment{URL: about.Text("url"), MediaType: about.Text("mediaType", "mimeType")})
		if file.FileID == "" || errors.Is(err, ErrInvalid) { // a broken file stays in the event, which is not lost over it
			return about, nil
		}
		about = slices.DeleteFunc(about, func(m jsonx.Member) bool { return string(m.Name) == "url" })
		return about.Set("fileId", jsonx.String(file.FileID)).Set("mediaType", jsonx.String(file.MediaType)).
			Set("size", jsonx.Value(strconv.Itoa(file.Size))), err
	})
	light := *e
	light.Payload = []byte(payload)
	return &light, err
}

// eachAttachment returns a payload in which fn has replaced each attachment, those of its messages too.
func eachAttachment(payload jsonx.Value, fn func(jsonx.Object) (jsonx.Object, error)) (_ jsonx.Value, err error) {
	if !payload.IsObject() {
		return payload, nil
	}
	members := payload.Object()
	for _, name := range []string{"attachments", "messages"} {
		items := members.Get(name).Items()
		if len(items) == 0 {
			continue
		}
		list := jsonx.Value("[")
		for _, item := range items {
			if name == "messages" {
				item, err = eachAttachment(item, fn)
			} else if item.IsObject() {
				var about jsonx.Object
				about, err = fn(item.Object())
				item = about.Append(nil)
			}
			if err != nil {
				return nil, err
			}
			list = append(append(list, item...), ',')
		}
		list[len(list)-1] = ']'
		members = members.Set(name, list)
	}
	return members.Append(nil), nil
}

// Exporter turns a session's files into events, so that they are stored again wherever those are published.
type Exporter struct {
	Store   *store.Store
	Session string
	done    map[string]bool
}

// Before calls fn with a file.stored event for each object that e needs, and that no earlier call has given.
func (x *Exporter) Before(ctx context.Context, e *envelope.Event, fn func(*envelope.Event) error) error {
	if !mayHaveAttachments(e) {
		return nil
	}
	if x.done == nil {
		x.done = map[string]bool{}
	}
	_, err := eachAttachment(jsonx.Value(e.Payload), func(about jsonx.Object) (jsonx.Object, error) {
		names, _ := parseID(about.Text("fileId"))
		for _, name := range names {
			if x.done[name] {
				continue
			}
			x.done[name] = true
			data, err := x.Store.Object(ctx, x.Session, name)
			if err == nil {
				payload := base64.StdEncoding.AppendEncode([]byte(`{"attachments":[{"url":"data:;base64,`), data)
				err = fn(&envelope.Event{Type: envelope.FileStored, EventID: name, Payload: append(payload, `"}]}`...)})
			}
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return nil, err
			}
		}
		return about, nil
	})
	return err
}
