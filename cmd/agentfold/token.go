package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/internal/web/auth"
)

func newTokenCommand() *cobra.Command {
	var (
		grant  auth.Grant
		rights []string
		ttl    time.Duration
	)
	cmd := &cobra.Command{
		Use:   "token (--session ID... | --prefix PREFIX | --all)",
		Short: "Make a token for the gateway",
		Long: `Print a token for the gateway, signed with AGENTFOLD_AUTH_SECRET.

The rights are read (snapshots, streams, replays, lists), view (only the conversation, for sharing it), publish (a
runtime's events and its inbox), answer (answers, cancels, prompts, titles and labels), delete, and monitor (only metrics
and status). docs/http.md has the claims, for a backend that signs its own tokens.`,
		Example: `  agentfold token --prefix acme. --rights read,answer --subject user-17
  agentfold token --session s1 --rights publish --ttl 12h
  agentfold token --all --rights monitor --ttl 2160h`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a, err := load(cmd)
			switch {
			case err != nil:
				return err
			case a.settings.AuthSecret == "":
				return errors.New("set AGENTFOLD_AUTH_SECRET to the gateway's secret; a gateway that has none needs no token")
			case grant.All == (grant.Prefix != "" || len(grant.Sessions) > 0):
				return errors.New("say which sessions the token is for: --session ID, --prefix PREFIX, or else --all")
			case strings.HasSuffix(grant.Prefix, ">") || strings.HasSuffix(grant.Prefix, "*"):
				return errors.New(`--prefix takes no wildcard; write "acme." for the sessions of acme.>`)
			case ttl < time.Second:
				return errors.New("--ttl must be at least 1s")
			}
			key, err := auth.NewKey(a.settings.AuthSecret)
			if err != nil {
				return err
			}
			for _, right := range rights {
				grant.Rights = append(grant.Rights, auth.Right(strings.TrimSpace(right)))
			}
			grant.Expires = time.Now().Add(ttl).Round(time.Second)
			token, err := key.Sign(grant)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), token)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&grant.Sessions, "session", nil, "a session that the token is for; may be repeated")
	flags.StringVar(&grant.Prefix, "prefix", "", `a tenant, such as "acme.": the token is for the sessions that start with it`)
	flags.BoolVar(&grant.All, "all", false, "the token is for every session")
	flags.StringSliceVar(&rights, "rights", []string{string(auth.Read)}, "any of read, view, publish, answer, delete and monitor")
	flags.StringVar(&grant.Subject, "subject", "anonymous", "the user, whom answers name and who owns the read marks")
	flags.DurationVar(&ttl, "ttl", time.Hour, "how long the token lasts")
	return cmd
}
