package gateway

import (
	"github.com/agentfold/agentfold/internal/web/chat"
)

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
