package gateway

import (
	"io"
	"net/http"

	"github.com/agentfold/agentfold/adapter/aisdk"
	"github.com/agentfold/agentfold/adapter/conversation"
	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/auth"
)

func init() {
	routes = append(routes,
		route{method: http.MethodPost, path: "/v1/chat", right: auth.Read, handle: (*Server).postChat},
		route{method: http.MethodGet, path: "/v1/chat/{id}/stream", right: auth.Read, handle: (*Server).resumeChat},
		route{method: http.MethodGet, path: "/v1/chat/{id}/messages", right: auth.Read, handle: (*Server).chatHistory},
	)
}

func (s *Server) postChat(c *call) error {
	r := newChatRun(c, false)
	err := c.parseChatBody(func(body []byte) error {
		id, input, err := aisdk.ParseRequest(body)
		if r.input = input; err != nil {
			return err
		}
		return c.setSession(id)
	})
	if err != nil {
		return err
	}
	return r.serve()
}

func (s *Server) resumeChat(c *call) error { return newChatRun(c, true).serve() }

func newChatRun(c *call, resuming bool) *chatRun {
	return &chatRun{call: c, begin: func(chat *conversation.Conversation, goal conversation.Goal, out *conversation.Output) translation {
		goal.Wait = c.flag("wait")
		w := aisdk.NewWriter(chat, goal, resuming, out)
		if resuming && w.Idle() {
			c.w.WriteHeader(http.StatusNoContent)
			return nil
		}
		c.w.Header().Set("X-Vercel-AI-UI-Message-Stream", "v1")
		return w
	}}
}

// chatHistory reads the session as a stream does, so it is as new as the log. A chat that has no session yet is empty.
func (s *Server) chatHistory(c *call) error {
	var chat *conversation.Conversation
	for update, err := range s.client.Watch(c.ctx, c.session, client.WatchOptions{Whole: true}) {
		if err != nil {
			return err
		}
		chat = conversation.New(&update.Snapshot.State)
		break
	}
	if chat == nil {
		return errStopping
	}
	// With its tool results a history has no bound, so it leaves a message at a time. One that fails midway is no JSON.
	c.w.Header().Set("Content-Type", "application/json")
	before, end := "[", "[]"
	err := aisdk.History(chat, &conversation.Output{Fetch: (&chatRun{call: c}).fetch, Send: func(message []byte) error {
		_, err := c.w.Write(append([]byte(before), message...))
		before, end = ",", "]"
		return err
	}})
	if err == nil {
		_, err = io.WriteString(c.w, end)
	}
	return err
}
