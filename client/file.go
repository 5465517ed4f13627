package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/files"
	"github.com/agentfold/agentfold/internal/write/publisher"
	"github.com/agentfold/agentfold/subjects"
)

// ErrNoFile says that a session has no file with some id.
var ErrNoFile = files.ErrNotFound

// maxAttachments bounds the files of one prompt.
const maxAttachments = 100

// PutFile stores a file of at most 64 MiB with a session, which need not exist yet, and deletes it with the session. Name
// the result and attach it to a prompt, a reply or a tool's result.
func (c *Client) PutFile(ctx context.Context, session, mediaType string, data []byte) (envelope.Attachment, error) {
	if err := subjects.CheckSession(session); err != nil {
		return envelope.Attachment{}, err
	}
	return files.Put(c.putObject(ctx, session), mediaType, data)
}

// File returns the media type and the content of an attachment that has a FileID.
func (c *Client) File(ctx context.Context, session, fileID string) (mediaType string, data []byte, err error) {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return "", nil, err
	}
	switch now, err := c.fold(ctx, session, nil); {
	case err != nil:
		return "", nil, err
	case !now.Exists() && now.Projector().Overview().DeletedAt != 0: // a worker may not have erased it yet
		return "", nil, ErrNoFile
	}
	return files.Read(ctx, st, session, fileID)
}

// putObject gives up during an outage, as appendControl does.
func (c *Client) putObject(ctx context.Context, session string) files.PutObject {
	return func(name string, data []byte) error {
		_, err := publisher.OverNATS(c.names, c.denials)(session).StorePayload(ctx, name, data)
		return err
	}
}

// storeAttachments stores the files that a prompt has as data: URLs. The caller's list stays as it is.
func (c *Client) storeAttachments(ctx context.Context, session string, prompt *Prompt) (err error) {
	if len(prompt.Attachments) > maxAttachments {
		return invalid(fmt.Errorf("it has %d attachments; the limit is %d", len(prompt.Attachments), maxAttachments))
	} else if err := subjects.CheckSession(session); err != nil {
		return err
	}
	prompt.Attachments = slices.Clone(prompt.Attachments)
	for i, file := range prompt.Attachments {
		scheme, _, _ := strings.Cut(file.URL, ":")
		switch {
		case file.FileID != "" && file.URL == "":
			err = c.checkFile(ctx, session, file.FileID)
		case file.FileID == "" && slices.Contains([]string{"data", "http", "https"}, scheme):
			prompt.Attachments[i], err = files.PutURL(c.putObject(ctx, session), file)
		default:
			err = invalid(errors.New("an attachment needs either a fileId, or a url that has the scheme data, https or http"))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkFile refuses the id of a file that the session does not have, if this NATS user may look.
func (c *Client) checkFile(ctx context.Context, session, id string) error {
	st, err := c.openFor(ctx, session)
	if errors.Is(err, nats.ErrPermissionViolation) {
		return nil
	} else if err != nil {
		return err
	}
	return files.Check(ctx, st, session, id)
}

// Attach adds files to the reply, as a message of their own. Each is from PutFile or has a URL, which may be a data: URL.
func (a *Agent) Attach(ctx context.Context, attachments ...envelope.Attachment) error {
	return a.emit(ctx, a.endMessage, envelope.Event{Type: envelope.ModelCompleted}, fields{"messageId": nonce(), "attachments": attachments, "continues": true})
}
