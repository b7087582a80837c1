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

	"github.com/layover/layover/pkg/rebalance"
)

func newRebalanceRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [GROUP...]",
		Short: "Move the backlog, until no queue is hot",
		Long:  "Move the backlog, until no queue is hot. An interrupt finishes the batches under way, and loses nothing.",
	}
	flags, out := addRebalanceFlags(cmd), addOutput(cmd)
	limit := cmd.Flags().Duration("for", 0, "stop after this `DURATION` at the latest")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if *limit < 0 {
			return errors.New("--for must not be negative")
		}
		ctx := cmd.Context()
		r, err := flags.open(ctx, out, names)
		if err != nil {
			return err
		}
		if *limit > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, *limit)
			defer cancel()
		}
		results, err := rebalanceToEnd(ctx, r, out)
		return errors.Join(err, out.print(results, func(p *page) {
			for _, name := range slices.Sorted(maps.Keys(results)) {
				result := results[name]
				p.line("%s: moved %s; %d waiting (%s)", name, counted(result.Moved, "message"), result.Backlog, result.Verdict)
			}
		}))
	}
	return cmd
}

// rebalanced is how a run left one group.
type rebalanced struct {
	Moved   int               `json:"moved"`
	Backlog int               `json:"backlog"`
	Verdict rebalance.Verdict `json:"verdict"`
}

// rebalanceToEnd stands in for the schedule until there is nothing more to move.
func rebalanceToEnd(ctx context.Context, r *rebalance.Rebalancer, out *output) (map[string]rebalanced, error) {
	results := map[string]rebalanced{}
	bar := movingBar{out: out}
	defer bar.finish()
	r.OnDecision = func(d rebalance.Decision) {
		results[d.Group] = rebalanced{results[d.Group].Moved, d.Backlog(), d.Verdict}
		if d.Verdict == rebalance.Moving {
			bar.expect(max(d.Outlook(), d.Moves()))
		}
	}
	r.OnMoved = func(group string, n int) {
		result := results[group]
		result.Moved += n
		results[group] = result
		bar.advance(n)
	}
	for warned := false; ; {
		report, err := r.Run(ctx, r.Clock.Now().Add(time.Hour))
		if ctx.Err() != nil && len(results) > 0 || err != nil || !report.Unfinished && len(report.Held) == 0 {
			return results, err
		} else if ctx.Err() != nil {
			return results, fmt.Errorf("stopped before any group was served: %w", ctx.Err())
		}
		if len(report.Held) > 0 && !warned {
			out.remark("waiting for another mover to finish with %s", strings.Join(report.Held, ", "))
			warned = true
		}
		r.Clock.Sleep(ctx, rebalance.SampleEvery/3)
	}
}

// movingBar is a progress bar whose total is an estimate. If that is used up, the next starts a new bar.
type movingBar struct {
	out  *output
	left int
	add  func(int)
	done func()
}

func (b *movingBar) expect(n int) {
	if b.left <= 0 {
		b.finish()
		b.left = n
		b.add, b.done = b.out.progress("moving", n)
	}
}

func (b *movingBar) advance(n int) {
	if n = min(n, b.left); n > 0 {
		b.left -= n
		b.add(n)
	}
}

func (b *movingBar) finish() {
	if b.done != nil {
		b.done()
	}
}
