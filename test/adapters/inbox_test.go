package adapters_test

import (
	"bufio"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// standIn takes Claude Code's place in "inbox | claude | publish".
type standIn struct {
	t              *testing.T
	inbox, publish *testbed.Process
	stdin, stdout  *os.File
	frames         *bufio.Reader
}

func startPipeline(t *testing.T, env []string, flags ...string) *standIn {
	reader, writer, err := os.Pipe()
	testbed.Check(t, err)
	cmd := testbed.Command(t, env, append([]string{"inbox", "--format", "claude", "s"}, flags...)...)
	cmd.Stdout = writer
	c := &standIn{t: t, inbox: testbed.StartCmd(t, cmd), stdin: reader, frames: bufio.NewReader(reader)}
	writer.Close()
	c.publish, c.stdout = pipeTo(t, env, append([]string{"publish", "--format", "claude", "s"}, flags...)...)
	return c
}

func (c *standIn) receive(want string) string {
	c.t.Helper()
	testbed.Check(c.t, c.stdin.SetReadDeadline(time.Now().Add(testbed.Patience)))
	frame, err := c.frames.ReadString('\n')
	if !strings.Contains(frame, want) {
		c.t.Fatalf("got the frame %q, %v; want one with %s", frame, err, want)
	}
	return frame
}

// exit must end both neighbours, or a shell would wait for ever.
func (c *standIn) exit() {
	c.stdin.Close()
	c.stdout.Close()
	if c.inbox.Wait() != 0 || c.publish.Wait() != 0 {
		c.t.Errorf("inbox: %s\npublish: %s", c.inbox.Stderr(), c.publish.Stderr())
	}
}

func TestATwoWaySession(t *testing.T) {
	t.Parallel()
	const secret = "AGENTFOLD_AUTH_SECRET=a-secret-that-is-long-enough-for-a-test"
	for _, via := range []string{"NATS", "a gateway"} {
		t.Run(via, func(t *testing.T) {
			s := serve(t, secret)
			env, flags := s.Env(), []string(nil)
			if via != "NATS" {
				token := strings.TrimSpace(testbed.Output(t, []string{secret}, "", "token", "--session", "s", "--rights", "publish"))
				env, flags = nil, []string{"--url", s.HTTP, "--token", token}
				if refused := testbed.Run(t, nil, opening, "publish", "--format", "claude", "--url", s.HTTP, "--token", token, "other"); refused.Code != 1 {
					t.Errorf("publishing outside the token's scope: %+v", refused)
				}
			}
			user, err := client.Connect(t.Context(), client.Config{URL: s.NATS})
			testbed.Check(t, err)
			defer user.Close()
			prompt := func(text string) {
				_, err := user.Prompt(t.Context(), "s", client.Prompt{Text: text})
				testbed.Check(t, err)
			}

			prompt("Clean up") // before any runtime is there
			claude := startPipeline(t, env, flags...)
			echo := `{"isReplay":true,` + claude.receive(`"content":"Clean up"`)[1:]
			write(t, claude.stdout, strings.Replace(opening, "\n", "\n"+echo, 1)+
				`{"type":"control_request","request_id":"r1","request":{"subtype":"can_use_tool","tool_name":"Bash","tool_use_id":"t1","input":{}}}`)
			s.await(t, "s", projection.Waiting)
			_, err = user.Answer(t.Context(), "s", "r1", client.Answer{Decision: client.Deny, Text: "Not that"})
			testbed.Check(t, err)
			claude.receive(`"request_id":"r1","response":{"behavior":"deny","message":"Not that"`)
			write(t, claude.stdout, strings.Replace(ending, `"ok"`, `"Not that","is_error":true`, 1))
			claude.exit()

			prompt("Go on")
			claude = startPipeline(t, env, flags...)
			claude.receive(`"content":"Go on"`) // and neither the first prompt nor the answer
			write(t, claude.stdout, `{"type":"system","subtype":"init"}{"type":"assistant","message":{"content":[{"type":"text","text":"Well"}]}}`)
			s.await(t, "s", projection.Running)
			testbed.Check(t, user.Cancel(t.Context(), "s", client.Cancel{}))
			claude.receive(`"subtype":"interrupt"`)
			write(t, claude.stdout, `{"type":"result","subtype":"error_during_execution","terminal_reason":"aborted_streaming"}`)
			claude.exit()

			ingesttest.Expect(t, s.state(t, "s"), `
				turn completed
				user final "Clean up"
				tool Bash failed {} "Not that"
				action r1 tool_confirmation resolved
				turn canceled
				user final "Go on"
				assistant final "Well"
				diagnostic tool_failed
				status canceled`)
			if answer := s.state(t, "s").Actions[0].Answer; answer == nil || answer.Decision != client.Deny {
				t.Errorf("the action's answer is %+v", answer)
			}
			list := append([]string{"inbox", "--no-wait", "s"}, flags...)
			if waiting := testbed.Output(t, env, "", list...); waiting != "" {
				t.Errorf("still waiting: %s", waiting)
			}
			if all := testbed.Output(t, env, "", append(list, "--all")...); strings.Count(all, "\n") != 4 || !strings.Contains(all, "answer r1 deny: Not that") {
				t.Errorf("all items:\n%s", all)
			}
		})
	}
}
