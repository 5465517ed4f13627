package demo

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"
)

// topic is a question of the tour, and its answer.
type topic struct {
	question, thought, page, answer string
}

var topics = []topic{
	{
		"How does this text reach my screen?", "Follow one delta from the runtime to the browser.", "docs/architecture.md",
		`Each few characters that you see are one **event**.

1. A runtime publishes it to ´agent.events.demo.live´.
2. JetStream stores it, in order, and acknowledges it.
3. A worker folds it into the session's snapshot, in a KV bucket.
4. The gateway sends your browser that snapshot once, and then a small patch for each change.

Try reloading the page in the middle of this sentence. The text goes on from where it is, with nothing lost and nothing repeated.`,
	},
	{
		"What do I have to write to publish my own session?", "The smallest runtime is a single message.", "docs/runtimes.md",
		`One line is enough:

´´´sh
nats pub agent.events.hello '{"eventId":"1","type":"model.completed","payload":{"text":"Hello"}}'
´´´

In Go, the client stamps the ids, keeps the order through outages, and brings you the prompts:

´´´go
session.Serve(ctx, func(ctx context.Context, turn *client.Turn) error {
	return turn.Text(ctx, "You said: "+turn.Prompt)
})
´´´

Claude Code, AG-UI and pi need no code: pipe their output into ´agentfold publish´.`,
	},
	{
		"What happens when a runtime crashes?", "Two mechanisms matter here, the lease and the epoch.", "docs/events.md",
		`Nothing is left spinning.

| What happens | What you see |
|---|---|
| The runtime goes silent | Its lease runs out, and the session turns ´stale´ |
| It was only cut off, and returns | Its work is open again |
| A new one takes over | A new *epoch* starts, and the old work is ´interrupted´ |
| The old one wakes up after that | Its events are fenced, and change nothing |

The session ´demo.restart´ shows one such restart.`,
	},
	{
		"Two people answer one approval at once. Who wins?", "Answers are events too, so the log puts them in order.", "docs/runtimes.md",
		`Whoever is **first in the log**. The other is told which answer won, and the runtime hears only that one.

- The answer waits in a stored inbox, so a runtime that was offline still gets it.
- An answer belongs to one request. If the same id is asked again later, the old answer is not delivered for it.

Open ´demo.approval´ in two tabs and try it. You can also write to me here, or stop me while I talk.`,
	},
}

// chat answers a question of the tour, and replies to any other prompt by explaining how it was delivered.
func chat(a actor, prompt string) {
	for _, t := range topics {
		if t.question == prompt {
			a.think(t.thought)
			a.tool("Read", object{"path": t.page}, "The demo reads no files.")
			a.say(t.answer)
			return
		}
	}
	a.think("This prompt is not in my script.")
	n := len(strings.Fields(prompt))
	a.say(fmt.Sprintf("I am a script with no model behind it, so all I can do is count: your message has **%d %s**.\n\n", n, english.PluralWord(n, "word", "")) +
		"It did take the real way here, though. It was stored in this session's log, a worker put it into the inbox, and I picked it up from there.")
}
