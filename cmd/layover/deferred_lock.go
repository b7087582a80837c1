package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/layover/layover/pkg/deferral"
	"github.com/layover/layover/pkg/parallel"
	"github.com/layover/layover/pkg/queue"
)

// addLockFlag has a longer default than the library, because a person is reading the message.
func addLockFlag(cmd *cobra.Command) *time.Duration {
	lock := 5 * time.Minute
	addDurationFlag(cmd, &lock, "lock", "hold the lock for this `DURATION` (default 5m)")
	return &lock
}

// parseEach reads every argument before any is acted on, and drops repeats.
func parseEach[T comparable](args []string, parse func(string) (T, error)) ([]T, error) {
	if len(args) == 0 {
		return nil, errors.New("name at least one message; `layover deferred peek` lists them")
	}
	var all []T
	seen := map[T]bool{}
	for _, arg := range args {
		one, err := parse(arg)
		if err != nil {
			return nil, err
		}
		if !seen[one] {
			seen[one], all = true, append(all, one)
		}
	}
	return all, nil
}

func newReceiveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "receive SEQUENCE...",
		Short: "Lock messages and show them",
		Long: `Lock messages and show them, each with its lock. Give that to "complete", "dead-letter",
"abandon" or "renew". If the lock lapses first, the message is as it was before.`,
		Example: "  layover deferred receive 1886414471270400000 --json | jq -r '.messages[].body'",
	}
	flags, out, lock := addStackFlags(cmd), addOutput(cmd), addLockFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		numbers, err := parseEach(args, deferral.ParseSequence)
		if err != nil {
			return err
		}
		_, client, err := flags.openDeferred(cmd.Context())
		if err != nil {
			return err
		}
		messages, err := client.WithLock(*lock).Receive(cmd.Context(), numbers...)
		if len(messages) == 0 {
			return err
		}
		return errors.Join(err, out.print(deferral.Page{Messages: messages}, func(p *page) {
			for _, m := range messages {
				showReceived(p, m)
			}
		}))
	}
	return cmd
}

func showReceived(p *page, m deferral.Message) {
	p.gap()
	p.line("Lock:      %s, which lapses %s", m.Lock, relative(m.LockedUntil, time.Now()))
	p.line("Queue:     %s", queue.Name(m.Queue))
	if m.ID != "" {
		p.line("ID:        %s", m.ID)
	}
	if m.Group != "" {
		p.line("Group:     %s", m.Group)
	}
	p.line("Receives:  %d", m.Receives)
	for _, name := range slices.Sorted(maps.Keys(m.Attributes)) {
		a := m.Attributes[name]
		p.line("Attribute: %s (%s) %s%x", name, a.Type, a.String, a.Binary)
	}
	// Indented, so that no line of it passes for one of ours.
	p.line("Body:")
	for line := range strings.SplitSeq(m.Body, "\n") {
		p.line("  %s", line)
	}
}

// target is a message that an argument names, by its number or by a lock on it.
type target struct {
	deferral.Lock
	locked bool
}

func byNumber(arg string) (target, error) {
	seq, err := deferral.ParseSequence(arg)
	return target{Lock: deferral.Lock{Sequence: seq}}, err
}

func byLock(arg string) (target, error) {
	lock, err := deferral.ParseLock(arg)
	if err != nil {
		err = fmt.Errorf("%w; `layover deferred receive` prints one", err)
	}
	return target{lock, true}, err
}

func byNumberOrLock(arg string) (target, error) {
	if strings.Contains(arg, ":") {
		return byLock(arg)
	}
	return byNumber(arg)
}

// lock takes a lock if the argument had none.
func (t target) lock(ctx context.Context, c *deferral.Client) (deferral.Lock, error) {
	if t.locked {
		return t.Lock, nil
	}
	messages, err := c.Receive(ctx, t.Sequence)
	if err != nil {
		return deferral.Lock{}, err
	}
	return messages[0].Lock, nil
}

// action is something done to each message that a command names.
type action struct {
	parse func(string) (target, error)
	// did is the result of one that succeeds.
	did string
	// do may return a time to report with it.
	do func(context.Context, *deferral.Client, target) (time.Time, error)
}

// acted is the result for one message.
type acted struct {
	Sequence deferral.Sequence `json:"sequence"`
	Result   string            `json:"result"`
	// Time is when a lock lapses, or a message is sent.
	Time  time.Time `json:"time,omitzero"`
	Error string    `json:"error,omitempty"`
}

func (a action) command(cmd *cobra.Command) *cobra.Command {
	flags, out := addStackFlags(cmd), addOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return a.run(cmd.Context(), flags, out, args) }
	return cmd
}

// run tries every message, and fails if any did.
func (a action) run(ctx context.Context, flags *stackFlags, out *output, args []string) error {
	const width = 32
	targets, err := parseEach(args, a.parse)
	if err != nil {
		return err
	}
	_, client, err := flags.openDeferred(ctx)
	if err != nil {
		return err
	}
	results := make([]acted, len(targets))
	err = parallel.Try(len(targets), width, func(i int) error {
		at, err := a.do(ctx, client, targets[i])
		if results[i] = (acted{Sequence: targets[i].Sequence, Result: a.did, Time: at.UTC()}); err != nil {
			results[i] = acted{Sequence: targets[i].Sequence, Result: "failed", Error: err.Error()}
		}
		return err
	})
	return errors.Join(err, printActed(out, results))
}

// printActed leaves failures to the command's error, except in JSON.
func printActed(out *output, results []acted) error {
	return out.print(map[string][]acted{"messages": results}, func(p *page) {
		for _, r := range results {
			switch {
			case r.Result == "scheduled":
				p.line("%s scheduled for %s", r.Sequence, r.Time.Format(time.RFC3339))
			case r.Result == "locked":
				p.line("%s locked until %s", r.Sequence, r.Time.Format(time.RFC3339))
			case r.Error == "":
				p.line("%s %s", r.Sequence, r.Result)
			}
		}
	})
}

func newCompleteCommand() *cobra.Command {
	return action{byNumberOrLock, "completed", func(ctx context.Context, c *deferral.Client, t target) (time.Time, error) {
		lock, err := t.lock(ctx, c)
		if err == nil {
			err = c.Complete(ctx, lock)
		}
		return time.Time{}, err
	}}.command(&cobra.Command{
		Use:   "complete LOCK|SEQUENCE...",
		Short: "End messages that have been dealt with",
		Long:  `End messages that have been dealt with. Give the lock that "receive" printed, or the number of a message that nobody holds.`,
	})
}

func newDeadLetterCommand() *cobra.Command {
	var reason string
	cmd := action{byNumberOrLock, "dead-lettered", func(ctx context.Context, c *deferral.Client, t target) (time.Time, error) {
		lock, err := t.lock(ctx, c)
		if err == nil {
			err = c.DeadLetter(ctx, lock, reason)
		}
		return time.Time{}, err
	}}.command(&cobra.Command{
		Use:   "dead-letter LOCK|SEQUENCE...",
		Short: "Send messages to the stack's dead-letter queue",
		Long: `Send messages to the stack's dead-letter queue. Give the lock that "receive" printed, or the
number of a message that nobody holds. "layover redrive" sets one aside again, under the same number.`,
	})
	cmd.Flags().StringVar(&reason, "reason", "dead-lettered by an operator", "the `TEXT` of the dead letter's reason")
	return cmd
}

func newAbandonCommand() *cobra.Command {
	return action{byLock, "abandoned", func(ctx context.Context, c *deferral.Client, t target) (time.Time, error) {
		return time.Time{}, c.Abandon(ctx, t.Lock)
	}}.command(&cobra.Command{Use: "abandon LOCK...", Short: "Give up locks, and leave the messages as they were"})
}

func newRenewCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "renew LOCK...", Short: "Make locks last as if they had just been taken"}
	lock := addLockFlag(cmd)
	return action{byLock, "locked", func(ctx context.Context, c *deferral.Client, t target) (time.Time, error) {
		return c.WithLock(*lock).Renew(ctx, t.Lock)
	}}.command(cmd)
}
