package gateway

import (
	"io"
	"net/http"

	"github.com/agentfold/agentfold/internal/web/chat"
)

func (s *Server) runAGUI(c *call) error {
	request, err := c.readChatRequest(chat.ParseAGUI)
	if err != nil {
		return err
	}
	return (&chatRun{call: c, request: request, begin: chat.NewAGUIWriter}).serve()
}

// runAISDK answers a POST, and the GET with which a client resumes a reply.
func (s *Server) runAISDK(c *call) error {
	r, resuming := &chatRun{call: c}, c.r.Method == http.MethodGet
	six, err := c.sdkIsSix()
	if err == nil && !resuming {
		r.request, err = c.readChatRequest(func(body []byte) (chat.Request, error) {
			id, request, err := chat.ParseAISDK(body)
			if err == nil {
				err = c.setSession(id)
			}
			return request, err
		})
	}
	if err != nil {
		return err
	}
	r.request.V6 = six
	r.begin = func(conversation *chat.Conversation, plan *chat.Plan, out *chat.Output) chat.Writer {
		w := chat.NewAISDKWriter(conversation, plan, resuming, out)
		if w == nil {
			c.w.WriteHeader(http.StatusNoContent)
		} else {
			c.w.Header().Set("X-Vercel-AI-UI-Message-Stream", "v1")
		}
		return w
	}
	return r.serve()
}

// sdkIsSix reports whether the caller says that it has version 6 of the AI SDK. The SDK's requests do not show it.
func (c *call) sdkIsSix() (bool, error) {
	version := c.r.Header.Get("X-AI-SDK-Version")
	if version != "" && version != "6" && version != "7" {
		return false, badRequest(`X-AI-SDK-Version is the major version of the package "ai": 6, or 7, which is the default`)
	}
	return version == "6", nil
}

// chatHistory sends the AI SDK's messages as of the log's end. A chat that has no session yet has none.
func (s *Server) chatHistory(c *call) error {
	six, err := c.sdkIsSix()
	if err != nil {
		return err
	}
	head, err := s.firstFrame(c.ctx, c.session)
	if err != nil {
		return err
	}
	// Tool results can make a history any size, so it is written one message at a time. After a failure midway the array
	// stays unclosed, so that no client takes it for the whole.
	c.w.Header().Set("Content-Type", "application/json")
	before, end := "[", "[]"
	err = chat.AISDKHistory(chat.New(&head.State), six, (&chatRun{call: c}).output(func(message []byte) error {
		_, err := c.w.Write(append([]byte(before), message...))
		before, end = ",", "]"
		return err
	}))
	if err == nil {
		_, err = io.WriteString(c.w, end)
	}
	return err
}
