package remote

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/snapshot"
)

// History is client.Client's History. The token needs the right to read.
func (c *Client) History(ctx context.Context, session string, threadID ...string) ([]client.Message, error) {
	path, err := sessionPath(session)
	if err != nil {
		return nil, err
	}
	var reply struct {
		Messages []client.Message `json:"messages"`
	}
	err = c.call(ctx, path+"/history?"+url.Values{"threadId": threadID}.Encode(), nil, &reply)
	return reply.Messages, err
}

// Snapshot is client.Client's Snapshot. The token needs the right to read.
func (c *Client) Snapshot(ctx context.Context, session string) (*snapshot.Head, error) {
	path, err := sessionPath(session)
	if err != nil {
		return nil, err
	}
	head := new(snapshot.Head)
	return head, c.call(ctx, path, nil, head)
}

// Epoch is client.Client's Epoch.
func (c *Client) Epoch(ctx context.Context, session string) (current envelope.EpochState, err error) {
	path, err := sessionPath(session)
	if err == nil {
		err = c.call(ctx, path+"/epoch", nil, &current)
	}
	return current, err
}

// File is client.Client's File.
func (c *Client) File(ctx context.Context, session, fileID string) (mediaType string, data []byte, err error) {
	path, err := sessionPath(session)
	if err != nil {
		return "", nil, err
	}
	err = c.keepTrying(ctx, func() error {
		response, err := c.do(ctx, http.MethodGet, path+"/files/"+url.PathEscape(fileID), http.Header{}, nil)
		if err == nil {
			defer response.Body.Close()
			mediaType = response.Header.Get("Content-Type")
			data, err = io.ReadAll(io.LimitReader(response.Body, envelope.MaxFileBytes))
		}
		return err
	})
	return mediaType, data, err
}
