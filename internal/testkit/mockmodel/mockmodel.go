// Package mockmodel is a model server on loopback, so that tests can run real agent programs with no account. It speaks
// Anthropic's Messages API and OpenAI's Chat Completions and Responses APIs, streaming or not.
//
// The first word of the latest prompt chooses the reply:
//
//	CALL NAME JSON   calls the tool NAME, if the request offers it, and then says "The tool said: " and its result
//	THINK …          reasons "Let me think.", and then echoes the prompt
//	HANG …           says "Working", and adds " and done." only after Release
//	FAIL …           is refused with the status 400
//	anything else    says "You said: " and the prompt
//
// A test in another language gets Requests from GET /requests, and calls Release with POST /release.
package mockmodel

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// The usage of every reply. OpenAI's APIs report the sum of the first two as their input.
const (
	InputTokens     = 100
	CacheReadTokens = 30
	OutputTokens    = 20
)

// Server is a running mock.
type Server struct {
	// URL is the base URL for Anthropic's clients. OpenAI's want "/v1" after it.
	URL string

	mu       sync.Mutex
	requests []Request
	released chan struct{}
}

// Request is what the mock was asked, and what it answered.
type Request struct {
	Model   string   `json:"model"`
	Prompts []string `json:"prompts"` // the user's texts, oldest first, without the blocks that agents add
	Images  int      `json:"images"`
	Tools   []string `json:"tools"`
	Result  *string  `json:"result"` // of a tool, if one came after the latest prompt
	Reply   string   `json:"reply"`  // the whole text, also if the client left before its end
	Body    string   `json:"-"`
}

// Prompt returns the latest prompt.
func (r Request) Prompt() string {
	if len(r.Prompts) == 0 {
		return ""
	}
	return r.Prompts[len(r.Prompts)-1]
}

// Start starts a mock, which stops when the test ends.
func Start(t testing.TB) *Server {
	s := &Server{released: make(chan struct{})}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/messages", s.model(writeMessage))
	mux.HandleFunc("POST /v1/chat/completions", s.model(writeChatCompletion))
	mux.HandleFunc("POST /v1/responses", s.model(writeResponse))
	mux.HandleFunc("POST /release", func(http.ResponseWriter, *http.Request) { s.Release() })
	mux.HandleFunc("GET /requests", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, s.Requests()) })
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	s.URL = server.URL
	return s
}

// Requests returns the requests so far.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]Request{}, s.requests...)
}

// Release lets the replies to HANG that have begun come to their end.
func (s *Server) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.released)
	s.released = make(chan struct{})
}

func (s *Server) model(write func(*reply)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body requestBody
		data, err := io.ReadAll(r.Body)
		if err = errors.Join(err, json.Unmarshal(data, &body)); err != nil {
			refuse(w, err.Error())
			return
		}
		request := body.summary()
		out := &reply{w: w, ctx: r.Context(), stream: body.Stream, model: body.Model}
		word, rest, _ := strings.Cut(request.Prompt(), " ")
		name, input, _ := strings.Cut(rest, " ")
		out.text = "You said: " + request.Prompt()
		switch {
		case request.Result != nil:
			out.text = "The tool said: " + *request.Result
		case word == "CALL" && slices.Contains(request.Tools, name):
			out.text, out.tool, out.input = "", name, input
		case word == "THINK":
			out.reasoning = "Let me think."
		case word == "HANG":
			out.text = "Working and done."
		case word == "FAIL":
			out.text = ""
		}
		request.Reply, request.Body = out.text, string(data)
		s.mu.Lock()
		s.requests = append(s.requests, request)
		if out.id = fmt.Sprintf("mock%020d", len(s.requests)); word == "HANG" {
			out.released = s.released
		}
		s.mu.Unlock()
		if word == "FAIL" {
			refuse(w, "The mock refuses this prompt.")
			return
		}
		write(out)
	}
}

func refuse(w http.ResponseWriter, message string) {
	writeJSON(w, http.StatusBadRequest, object{"type": "error", "error": object{"type": "invalid_request_error", "message": message}})
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // the client may have left
}
