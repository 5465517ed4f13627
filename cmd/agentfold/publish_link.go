package main

import (
	"context"
	"iter"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/cli/remote"
	"github.com/agentfold/agentfold/internal/cli/settings"
)

// gatewayFlags lets a runtime's command go through a gateway.
func gatewayFlags(cmd *cobra.Command) {
	cmd.Flags().String("url", "", "a gateway to use in place of NATS, such as http://127.0.0.1:8080 (or AGENTFOLD_GATEWAY_URL)")
	cmd.Flags().Lookup("url").Annotations = map[string][]string{"setting": {settings.Prefix + "GATEWAY_URL"}}
	settingFlag(cmd.Flags(), "TOKEN", "the gateway's token (or AGENTFOLD_TOKEN, which other users of the machine cannot see)")
}

// runtimeLink is a runtime's way to its session: either NATS or a gateway.
type runtimeLink struct {
	app     *app
	nats    *client.Client
	gateway *remote.Client
}

func dialRuntime(cmd *cobra.Command) (*runtimeLink, error) {
	a, err := load(cmd)
	if err != nil {
		return nil, err
	}
	link := &runtimeLink{app: a}
	if a.settings.GatewayURL != "" {
		link.gateway, err = remote.New(a.settings.GatewayURL, a.settings.Token)
		return link, err
	}
	if err := a.connect(cmd); err != nil {
		return nil, err
	}
	if err = a.openClient(); err != nil {
		a.close()
	}
	link.nats = a.client
	return link, err
}

func (l *runtimeLink) close() {
	if l.nats != nil {
		l.app.close()
	}
}

type closingSink interface {
	adapter.Sink
	Close(context.Context) error
}

func (l *runtimeLink) publisher(session string) (closingSink, error) {
	if l.gateway != nil {
		return l.gateway.Publisher(session)
	}
	return l.nats.Publisher(session)
}

func (l *runtimeLink) inbox(ctx context.Context, session string, options client.InboxOptions) iter.Seq2[client.InboxItem, error] {
	if l.gateway != nil {
		return l.gateway.Inbox(ctx, session, options)
	}
	return l.nats.Inbox(ctx, session, options)
}
