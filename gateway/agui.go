package gateway

import (
	"net/http"

	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/internal/web/chat/agui"
	"github.com/agentfold/agentfold/internal/web/chat/conversation"
)

func init() {
	routes = append(routes, route{method: http.MethodPost, path: "/v1/sessions/{id}/agui", right: auth.Read, handle: (*Server).runAGUI})
}

func (s *Server) runAGUI(c *call) error {
	var run agui.Run
	r := &chatRun{call: c, begin: func(chat *conversation.Conversation, goal conversation.Goal, out *conversation.Output) translation {
		// A run of a session in which nothing was said yet would show nothing, so it waits for the first turn.
		goal.Wait = c.flag("wait") || !c.query.Has("wait") && chat.Empty()
		return agui.NewWriter(chat, goal, run, out)
	}}
	err := c.parseChatBody(func(body []byte) (err error) {
		run, r.input, err = agui.ParseRun(body)
		return err
	})
	if err != nil {
		return err
	}
	return r.serve()
}
