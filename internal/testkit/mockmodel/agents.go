package mockmodel

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

var realAgents = flag.Bool("agents", false, "run the tests that use real agent programs, as CI does")

// Agents returns the directory test/agents, where the real agent programs are installed. It skips the test unless the
// variable CI or the flag -agents asks for such tests, and always under -short.
func Agents(t testing.TB) string {
	t.Helper()
	if testing.Short() || !*realAgents && os.Getenv("CI") == "" {
		t.Skip("it runs real agent programs; ask for that with -agents")
	}
	dir := filepath.Join(testbed.Root(), "test", "agents")
	if _, err := os.Stat(filepath.Join(dir, "node_modules", ".bin", "claude")); err != nil {
		testbed.Missing(t, `test/agents/node_modules (run "npm ci" in test/agents)`)
	}
	return dir
}

// Env returns the whole environment for a real agent program: a home of its own, the mock as every provider, and no
// telemetry. The mock is also its proxy, and refuses to be one, so that nothing leaves the machine. The PATH starts with
// the programs of test/agents, among them a recent Node.js.
func (s *Server) Env(t testing.TB) []string {
	t.Helper()
	env := []string{
		"PATH=" + filepath.Join(Agents(t), "node_modules", ".bin") + ":/usr/bin:/bin", "HOME=" + t.TempDir(), "TMPDIR=" + t.TempDir(),
		"ANTHROPIC_BASE_URL=" + s.URL, "ANTHROPIC_API_KEY=mock", "OPENAI_BASE_URL=" + s.URL + "/v1", "OPENAI_API_KEY=mock",
		"HTTP_PROXY=" + s.URL, "HTTPS_PROXY=" + s.URL, "NO_PROXY=127.0.0.1,localhost",
	}
	for _, name := range []string{
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER",
		"DO_NOT_TRACK", "OPENAI_AGENTS_DISABLE_TRACING",
	} {
		env = append(env, name+"=1")
	}
	return env
}
