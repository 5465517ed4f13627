package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/internal/cli/transcript"
)

// inputFlags adds the flags that publish and project share.
func inputFlags(cmd *cobra.Command, options *adapter.Options) {
	cmd.Flags().StringVar(&options.Format, "format", adapter.Formats()[0], "the input's format: "+strings.Join(adapter.Formats(), ", "))
	cmd.Flags().StringVar(&options.Prompt, "prompt", "", "what the user asked, for an input that does not hold it")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(adapter.Formats(), cobra.ShellCompDirectiveNoFileComp))
}

// inputName returns the FILE argument, or "" for standard input.
func inputName(args []string) string {
	if len(args) == 0 || args[0] == "-" {
		return ""
	}
	return args[0]
}

// input is a file or standard input. A signal ends a read that is blocked.
type input struct {
	io.Reader
	regular bool
	close   func()
}

func openInput(ctx context.Context, cmd *cobra.Command, name string) (*input, error) {
	file := os.Stdin
	if name != "" {
		var err error
		if file, err = os.Open(name); err != nil {
			return nil, err
		}
	}
	info, err := file.Stat()
	if err == nil && info.IsDir() {
		err = errors.New(file.Name() + " is a directory; name one file")
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	if info.Mode().IsRegular() {
		const worthABar = 16 << 20
		bar := newProgressBar(max(info.Size(), 1), info.Size() > worthABar, progressbar.OptionShowBytes(true))
		return &input{new(progressbar.NewReader(file, bar)), true, sync.OnceFunc(func() { _ = bar.Finish(); file.Close() })}, nil
	}
	if term.IsTerminal(int(file.Fd())) {
		fmt.Fprintln(cmd.ErrOrStderr(), "reading from the terminal; end with Ctrl-D, or name a FILE")
	}
	reader, writer := io.Pipe()
	go func() {
		_, err := io.Copy(writer, file)
		writer.CloseWithError(err)
	}()
	stop := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	return &input{reader, false, func() { stop(); reader.Close() }}, nil
}

// reportBadLines names each bad line as it is found, up to a screenful or two.
func reportBadLines(cmd *cobra.Command, name string) func(adapter.BadLine) {
	const most = 100
	if name != "" {
		name += ": "
	}
	count := 0
	return func(bad adapter.BadLine) {
		if count++; count <= most {
			fmt.Fprintln(cmd.ErrOrStderr(), "agentfold:", transcript.Clean(name+bad.Error()))
		} else if count == most+1 {
			fmt.Fprintln(cmd.ErrOrStderr(), "agentfold: further bad lines are only counted")
		}
	}
}

func badLinesError(result adapter.Result) error {
	if result.BadLines == 0 {
		return nil
	}
	return fmt.Errorf("%s left out; every other line was kept", plural(result.BadLines, "bad line"))
}
