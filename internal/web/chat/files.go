package chat

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/files"
	"github.com/agentfold/agentfold/projection"
)

const unknownMediaType = "application/octet-stream"

// readFile reads the AI SDK's file part, or one of AG-UI's media parts.
func readFile(part jsonx.Object) (file envelope.Attachment, ok bool) {
	source := part.Get("source").Object()
	switch {
	case part.Text("type") == "file":
		file = envelope.Attachment{URL: part.Text("url"), MediaType: part.Text("mediaType"), Name: part.Text("filename")}
	case part.Text("type") == "binary": // before AG-UI 1.0
		file = envelope.Attachment{URL: part.Text("url"), MediaType: part.Text("mimeType"), Name: part.Text("filename")}
		if data := part.Text("data"); data != "" {
			file.URL = dataURL(file.MediaType, data)
		}
	case source.Text("type") == "url" || source.Text("type") == "data":
		file = envelope.Attachment{URL: source.Text("value"), MediaType: source.Text("mimeType"), Name: part.Get("metadata").Object().Text("filename")}
		if source.Text("type") == "data" {
			file.URL = dataURL(file.MediaType, file.URL)
		}
	}
	return file, file.URL != ""
}

func dataURL(mediaType, base64 string) string {
	return "data:" + cmp.Or(mediaType, unknownMediaType) + ";base64," + base64
}

// filesOf reads a row's attachments. A runtime may have put anything there, so those with no content are left out.
func filesOf(attachments json.RawMessage) (list []envelope.Attachment) {
	for _, value := range jsonx.Value(attachments).Items() {
		var file envelope.Attachment
		if jsonx.Unmarshal(value, &file) == nil && (file.FileID != "" || isWebURL(file.URL) || strings.HasPrefix(file.URL, "data:")) {
			file.MediaType = cmp.Or(file.MediaType, unknownMediaType)
			list = append(list, file)
		}
	}
	return list
}

// isSameFile compares a file that a client holds, as its bytes or as a link, with one that the session has.
func isSameFile(held, known envelope.Attachment) bool {
	if known.FileID == "" {
		return held.URL == known.URL
	} else if !strings.HasPrefix(held.URL, "data:") {
		return strings.Contains(held.URL, "/"+known.FileID+"?")
	}
	stored, err := files.PutURL(func(string, []byte) error { return nil }, held) // for its id, which is a hash
	return err == nil && stored.FileID == known.FileID
}

// isWebURL keeps addresses such as "javascript:" from reaching a page's links.
func isWebURL(url string) bool {
	return strings.HasPrefix(url, "https://") || strings.HasPrefix(url, "http://")
}

// readFiles gives the files of a reply's text or of a call's result an item of their own, after that row's.
func (c *Conversation) readFiles(row *projection.Work, attachments json.RawMessage, hidden bool) {
	list := filesOf(attachments)
	if len(list) == 0 && c.items[rowKey{kindFiles, row.Order}] == nil {
		return
	}
	item, isNew := c.item(kindFiles, row, "")
	if item.Hidden = hidden; !isNew && len(list) != len(item.Files) {
		item.Rewrites++
	}
	if item.Files = list; isNew {
		item.ID = "files" + strings.TrimPrefix(item.ID, "part")
		c.place(item, row)
	}
}

// readCitation reads the part that cites a piece of evidence, and readEvidence that evidence.
func (c *Conversation) readCitation(part *projection.Part) {
	item, isNew := c.item(kindSource, &part.Work, part.EvidenceID)
	if item.Hidden = part.State == projection.Retracted; isNew {
		item.Source = &projection.Artifact{ID: part.EvidenceID, Title: part.Text}
		c.place(item, &part.Work)
	}
}

func (c *Conversation) readEvidence(evidence *projection.Artifact) {
	if item := c.latest[nameKey{kindSource, evidence.ID}]; item != nil {
		before := sourcePart(item)
		item.Source = evidence
		if now := sourcePart(item); now.URL != before.URL || now.Title != before.Title {
			item.Rewrites++
			c.markChanged(item)
		}
	}
}

func sourcePart(item *chatItem) uiPart {
	source := item.Source
	title := cmp.Or(source.Title, source.Path, source.ID)
	if isWebURL(source.ContentRef) {
		return uiPart{Type: "source-url", uiReference: uiReference{SourceID: item.ID, URL: source.ContentRef, Title: title}}
	}
	return uiPart{Type: "source-document", uiReference: uiReference{SourceID: item.ID, Title: title, MediaType: cmp.Or(source.MimeType, "text/plain"), Filename: source.Path}}
}

func (o *Output) urlOf(file envelope.Attachment) string {
	if file.FileID == "" {
		return file.URL
	}
	return o.FileURL(file.FileID)
}

func (o *Output) fileParts(item *chatItem) (parts []uiPart) {
	for _, file := range item.Files {
		parts = append(parts, uiPart{Type: "file", uiReference: uiReference{URL: o.urlOf(file), MediaType: file.MediaType, Filename: file.Name}})
	}
	return parts
}

// mediaParts returns an item's files as AG-UI's content parts.
func (o *Output) mediaParts(item *chatItem) (parts []any) {
	for _, file := range item.Files {
		kind, _, _ := strings.Cut(file.MediaType, "/")
		if kind != "image" && kind != "audio" && kind != "video" {
			kind = "document"
		}
		part := map[string]any{"type": kind, "source": map[string]string{"type": "url", "value": o.urlOf(file), "mimeType": file.MediaType}}
		if file.Name != "" {
			part["metadata"] = map[string]string{"filename": file.Name}
		}
		parts = append(parts, part)
	}
	return parts
}
