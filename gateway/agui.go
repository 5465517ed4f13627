package gateway

import (
	"net/http"

	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/internal/web/chat"
)

func init() {
	routes = append(routes, route{method: http.MethodPost, path: "/v1/sessions/{id}/agui", right: auth.Read, handle: (*Server).runAGUI})
}

func (s *Server) runAGUI(c *call) error {
	r := &chatRun{call: c, begin: chat.NewAGUIWriter}
	err := c.parseChatBody(func(body []byte) (err error) {
		r.request, err = chat.ParseAGUI(body)
		return err
	})
	if err != nil {
		return err
	}
	return r.serve()
}
