package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/backup"
)

func newBackupCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy every session to a file",
		Long: `Write the log, the stored payloads, the inboxes and the read marks to one file, while publishers and workers go on. The
file has all that was acknowledged before the command began. It replaces an earlier file only once it is whole.`,
		Example: `  agentfold backup sessions.zip`,
		Args:    cobra.ExactArgs(1),
		RunE: withStore(func(cmd *cobra.Command, st *store.Store, args []string) error {
			if info, err := os.Stat(args[0]); err == nil && !info.Mode().IsRegular() {
				return fmt.Errorf("%s is not a regular file; name the file to write", args[0])
			}
			file, err := os.CreateTemp(filepath.Dir(args[0]), filepath.Base(args[0])+".*.partial")
			if err != nil {
				return err
			}
			defer os.Remove(file.Name()) // it is gone after the rename
			manifest, err := backup.Write(cmd.Context(), st, file)
			if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
				err = os.Rename(file.Name(), args[0])
			}
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Backed up %s to %s.\n", plural(int64(manifest.Messages()), "message"), args[0])
			}
			return err
		}),
	}
}

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore [flags] FILE",
		Short: "Set a namespace up from a backup",
		Long: `Restore what "agentfold backup" wrote, before any worker starts. Like serve, it uses the data directory unless it is given
a NATS URL. It refuses a namespace that has been used. Workers then rebuild the snapshots.`,
		Example: `  agentfold restore --data-dir /var/lib/agentfold sessions.zip
  agentfold restore --nats-url nats://nats.internal:4222 sessions.zip`,
		Args: cobra.ExactArgs(1),
		RunE: runRestore,
	}
	settingFlag(cmd.Flags(), "DATA_DIR", `where the embedded NATS server keeps its data (default "agentfold-data")`)
	settingFlag(cmd.Flags(), "REPLICAS", "how many replicas the streams get (default: 3 on a cluster, otherwise 1)")
	return cmd
}

func runRestore(cmd *cobra.Command, args []string) error {
	a, err := load(cmd)
	if err != nil {
		return err
	}
	file, err := backup.Open(args[0])
	if err != nil {
		return err
	}
	defer file.Close()
	s := a.settings
	if s.NATSURL == "" {
		s.NATSListen, s.NATSWSListen = "127.0.0.1:0", ""
		server, _, err := a.startEmbedded()
		if err != nil {
			return err
		}
		defer server.Stop()
	}
	if err := a.connect(cmd); err != nil {
		return err
	}
	defer a.close()
	config := store.Config{Namespace: s.Namespace, Domain: s.NATSDomain, Replicas: s.Replicas, MaxBytes: int64(s.MaxStore)}
	if err := file.Restore(cmd.Context(), a.conn, config); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Restored %s, as of %s. Start serve or the workers, which rebuild the snapshots.\n",
		plural(int64(file.Messages()), "message"), file.Taken.Format(time.RFC3339))
	return nil
}
