package gateway

import (
	"net/http"

	"github.com/agentfold/agentfold/internal/web/auth"
)

// routes is every route of the gateway. To add one:
//
//  1. Write its handler, a method of Server that takes a *call. The token's right and its access to the session {id} have
//     been checked by then. It answers with c.result, c.json or c.stream, or returns an error, to which errors.go gives
//     a status.
//  2. Add a line here.
//  3. Describe it in docs/openapi.json and docs/http.md. A test fails until openapi.json has it.
var routes = []route{
	// Reading a session: read.go.
	{method: http.MethodGet, path: "/v1/sessions/{id}", right: auth.View, handle: (*Server).getSnapshot},
	{method: http.MethodGet, path: "/v1/sessions/{id}/stream", right: auth.View, eventSource: true, handle: (*Server).streamState},
	{method: http.MethodGet, path: "/v1/sessions/{id}/pages/{pageId}", right: auth.Read, handle: (*Server).getPage},
	{method: http.MethodGet, path: "/v1/sessions/{id}/refs/{ref...}", right: auth.View, handle: (*Server).getRef},
	{method: http.MethodGet, path: "/v1/sessions/{id}/events", right: auth.Read, handle: (*Server).replay},

	// Looking into a session's past: search.go.
	{method: http.MethodGet, path: "/v1/sessions/{id}/search", right: auth.Read, handle: (*Server).searchSession},
	{method: http.MethodGet, path: "/v1/sessions/{id}/events/{number}", right: auth.Read, handle: (*Server).getEvent},

	// The session list, what people set in it, and deletion: list.go.
	{method: http.MethodGet, path: "/v1/sessions", right: auth.Read, eventSource: true, handle: (*Server).listSessions},
	{method: http.MethodPost, path: "/v1/sessions/{id}/read", right: auth.Read, handle: (*Server).markRead},
	{method: http.MethodPatch, path: "/v1/sessions/{id}", right: auth.Answer, handle: (*Server).editSession},
	{method: http.MethodPost, path: "/v1/sessions/{id}/fork", right: auth.Read, handle: (*Server).forkSession}, // and auth.Answer
	{method: http.MethodDelete, path: "/v1/sessions/{id}", right: auth.Delete, handle: (*Server).deleteSession},

	// Files, for people and for runtimes: files.go.
	{method: http.MethodPost, path: "/v1/sessions/{id}/files", right: anyRight, handle: (*Server).putFile},
	{method: http.MethodGet, path: "/v1/sessions/{id}/files/{fileId}", right: anyRight, handle: (*Server).getFile},

	// Publishing and the inbox: publish.go and inbox.go.
	{method: http.MethodPost, path: "/v1/sessions/{id}/events", right: auth.Publish, handle: (*Server).publish},
	{method: http.MethodPost, path: "/v1/sessions/{id}/actions/{actionId}", right: auth.Answer, handle: (*Server).answerAction},
	{method: http.MethodPost, path: "/v1/sessions/{id}/inbox", right: auth.Answer, handle: (*Server).sendToInbox},
	{method: http.MethodGet, path: "/v1/sessions/{id}/inbox", right: auth.Publish, eventSource: true, handle: (*Server).readInbox},

	// Pools of runtimes: pool.go and batches.go.
	{method: http.MethodPost, path: "/v1/work", right: auth.Publish, handle: (*Server).findWork},
	{method: http.MethodPost, path: "/v1/sessions/{id}/claims", right: auth.Publish, handle: (*Server).claim},
	{method: http.MethodGet, path: "/v1/sessions/{id}/epoch", right: auth.Publish, handle: (*Server).epoch},
	{method: http.MethodGet, path: "/v1/sessions/{id}/history", right: auth.Read, handle: (*Server).history},
	{method: http.MethodPost, path: "/v1/events", right: auth.Publish, handle: (*Server).publishBatches},

	// AG-UI and AI SDK clients: chat.go. A request that sends something also needs auth.Answer.
	{method: http.MethodPost, path: "/v1/sessions/{id}/agui", right: auth.View, handle: (*Server).runAGUI},
	{method: http.MethodPost, path: "/v1/chat", right: auth.View, handle: (*Server).runAISDK},
	{method: http.MethodGet, path: "/v1/chat/{id}/stream", right: auth.View, handle: (*Server).runAISDK},
	{method: http.MethodGet, path: "/v1/chat/{id}/messages", right: auth.View, handle: (*Server).chatHistory},
	{method: http.MethodGet, path: fileLinkPath + "{fileId}", handle: (*Server).followFileLink}, // the link is signed

	// The token, the deployment and the gateway itself: status.go and metrics.go.
	{method: http.MethodGet, path: "/v1/me", right: anyRight, handle: (*Server).me},
	{method: http.MethodGet, path: "/v1/status", right: auth.Monitor, everySession: true, handle: (*Server).getStatus},
	{method: http.MethodGet, path: "/metrics", right: auth.Monitor, everySession: true, handle: (*Server).serveMetrics},
	{method: http.MethodGet, path: "/healthz", handle: (*Server).health},
	{method: http.MethodGet, path: "/readyz", handle: (*Server).readiness},

	// The inspector: inspector.go.
	{method: http.MethodGet, path: "/", handle: (*Server).inspectorPage},
	{method: http.MethodGet, path: "/assets/gateway/{file...}", handle: (*Server).inspectorAsset},
	{method: http.MethodGet, path: "/assets/js/{file...}", handle: (*Server).clientAsset},
}

// route is one method on one path. In a path, {name} matches one segment and a final {name...} matches the rest. {id} is
// a session, which the token must cover.
type route struct {
	method, path string
	right        auth.Right // empty: the route is public
	// everySession is set if the response is about all tenants, and so needs a token for all sessions.
	everySession bool
	// eventSource is set if a browser's EventSource, which cannot set a header, may put the token in the query.
	eventSource bool
	handle      func(*Server, *call) error
}

// anyRight is the right of a route that every valid token may use.
const anyRight auth.Right = "any"
