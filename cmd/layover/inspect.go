package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/layover/layover/pkg/join"
	"github.com/layover/layover/pkg/operate"
)

// screenful is how much of a list inspect shows to people. --json has the rest.
const screenful = 10

func init() { register(newInspectCommand) }

func newInspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect ID",
		Short: "Say why a message is stuck",
		Long: `Show what has arrived under a business id, what it waits for and who waits for it.

It follows each chain of waits to its root cause, and names the next step. It changes nothing.`,
		Example: `  layover inspect A17
  layover inspect '["eu","A17"]' --type warehouse --payload`,
	}
	flags, out, selector := addStackFlags(cmd), addOutput(cmd), addSelector(cmd)
	payloads := cmd.Flags().Bool("payload", false, "show each stored message too")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		_, waits, err := flags.openWaits(cmd.Context())
		if err != nil {
			return err
		}
		add, done := out.progress("Following needs", -1)
		waits.Progress = add
		in, err := waits.Inspect(cmd.Context(), *selector, *payloads)
		done()
		if err != nil {
			return err
		}
		return out.print(in, func(p *page) {
			now := time.Now()
			showMessages(p, in, now)
			showWaiters(p, in, now)
			showCauses(p, in, now)
			p.steps(inspectionSteps(flags, in))
		})
	}
	return cmd
}

// addSelector takes an id as the one argument, and adds --type and --key.
func addSelector(cmd *cobra.Command) *operate.Selector {
	s := new(operate.Selector)
	cmd.Flags().StringVar(&s.Type, "type", "", "only the id's message of this `TYPE`")
	cmd.Flags().StringVar(&s.Key, "key", "", "only the id's message with this `KEY`")
	completeTypes(cmd, "type")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return errors.New("give one business id, in quotes if it has spaces; `layover waits` lists those that are waiting")
		}
		s.ID = args[0]
		return nil
	}
	return s
}

func showMessages(p *page, in operate.Inspection, now time.Time) {
	if len(in.Messages) == 0 {
		p.line("Nothing is stored under %s.", in.ID)
	}
	var rows [][]any
	for _, m := range in.Messages {
		state := "stored"
		if m.Wait != nil {
			state = stateText(*m.Wait, now)
		}
		rows = append(rows, []any{nameOf(m.Ref), m.Received.Local().Format("2006-01-02 15:04:05 MST"), roughly(now.Sub(m.Received)), state})
	}
	p.table([]string{"message", "arrived", "age", "state"}, rows)
	if in.MoreMessages > 0 {
		p.line("and %d more; narrow them with --type and --key", in.MoreMessages)
	}
	for _, m := range in.Messages {
		if m.Payload != nil {
			p.gap()
			p.line("%s: %s", nameOf(m.Ref), m.Payload)
		}
		showNeeds(p, m)
	}
}

func showNeeds(p *page, m operate.Message) {
	if len(m.Needs) == 0 {
		return
	}
	needs := m.Needs
	if len(needs) > screenful {
		needs = slices.DeleteFunc(slices.Clone(needs), func(n join.Standing) bool { return n.Met })
	}
	p.gap()
	p.line("%s needs:", nameOf(m.Ref))
	for _, n := range needs[:min(len(needs), screenful)] {
		state, have := "missing", ""
		switch {
		case n.Met:
			state = "met"
		case n.Have+len(n.Unreleased) >= max(n.Count, 1):
			state, have = "blocked", " (it has come, but is not released)"
		}
		if n.Count > 0 && !n.Met {
			have = fmt.Sprintf(" (has %d; %d more are stored but not released)", n.Have, len(n.Unreleased))
		}
		p.line("  %-7s  %s%s", state, needText(n.Need), have)
	}
	if len(m.Needs) > screenful {
		p.line("  of %d needs, %d are not met", len(m.Needs), len(needs))
	}
}

func showWaiters(p *page, in operate.Inspection, now time.Time) {
	var rows [][]any
	for _, w := range in.Waiters[:min(len(in.Waiters), screenful)] {
		rows = append(rows, []any{nameOf(w.Ref), w.Needs + " " + in.ID, stateText(w.Wait, now)})
	}
	p.table([]string{"wanted by", "as", "state"}, rows)
	if len(rows) > 0 && (in.MoreWaiters || len(rows) < len(in.Waiters)) {
		p.line("and more")
	}
}

func showCauses(p *page, in operate.Inspection, now time.Time) {
	shown := in.Causes[:min(len(in.Causes), screenful)]
	for _, c := range shown {
		p.gap()
		p.line("Cause: %s %s", nameOf(c.Ref), causeText(c, now))
		var names []string
		for _, ref := range c.Path {
			names = append(names, nameOf(ref))
		}
		if c.Skipped > 0 {
			names = slices.Insert(names, len(names)/2, fmt.Sprintf("(%d more)", c.Skipped))
		}
		if len(names) > 1 || c.Kind == operate.Cycle {
			p.line("  %s -> %s", strings.Join(names, " -> "), nameOf(c.Ref))
		}
	}
	if more := len(in.Causes) + in.MoreCauses - len(shown); more > 0 {
		p.gap()
		p.line("and %s", counted(more, "more cause"))
	}
}

func causeText(c operate.Cause, now time.Time) string {
	switch c.Kind {
	case operate.Missing:
		if c.Want > 0 {
			return fmt.Sprintf("has come %d of %d times", c.Have, c.Want)
		}
		return "has not come"
	case operate.Lapsed:
		return "came, but its retention has passed"
	case operate.Cycle:
		return "waits for itself"
	case operate.DeadLettered:
		return "is a dead letter: " + stateText(*c.Wait, now)
	case operate.Ready:
		return "lacks nothing; the sweeper releases it " + relative(c.Wait.NextCheck, now) + " at the latest"
	case operate.Unstarted:
		return "is stored, but ingest has not finished with it; SQS will deliver it again"
	case operate.TooFar:
		return "is as far as one inspection goes"
	default:
		return "is " + stateText(*c.Wait, now)
	}
}

// inspectionSteps advises once on each kind of cause, in the order in which to act.
func inspectionSteps(f *stackFlags, in operate.Inspection) []step {
	var steps []step
	rejected := func(id string) string { return f.suggest("redrive", "--dry-run", "--id", id) }
	if len(in.Messages) == 0 {
		steps = append(steps, step{"If it was sent, it may have been rejected:", rejected(in.ID)})
	}
	if len(in.Messages) == 0 && len(in.Waiters) > 0 {
		steps = append(steps, step{"If it is older than this stack, import it:", f.suggest("import", "FILE")})
	}
	if len(in.Messages) == 0 || len(in.Waiters) > 0 {
		steps = append(steps, step{"To list every wait that lacks it:", f.suggest("waits", "--missing-id", in.ID)})
	}
	for _, kind := range []operate.CauseKind{operate.Missing, operate.Lapsed, operate.Cycle, operate.DeadLettered, operate.Closed, operate.InFlight, operate.Ready, operate.TooFar} {
		i := slices.IndexFunc(in.Causes, func(c operate.Cause) bool { return c.Kind == kind })
		if i < 0 {
			continue
		}
		switch c, name := in.Causes[i], nameOf(in.Causes[i].Ref); kind {
		case operate.Missing:
			steps = append(steps,
				step{"If " + name + " was sent, it may have been rejected:", rejected(c.ID)},
				step{"If not, send it; or import it, if it is older than this stack:", f.suggest("send", "FILE")})
			steps = append(steps, goWithout(f, c)...)
		case operate.Lapsed:
			steps = append(steps, step{"Give " + c.Type + " a longer `retention`, deploy, and import " + name + ":", f.suggest("import", "FILE")})
		case operate.Cycle:
			steps = append(steps, step{"Break the cycle by releasing one of its members without its needs:", f.suggestFor("release", c.Ref)})
		case operate.DeadLettered:
			steps = append(steps, step{"Once its cause is mended, feed " + name + " back in:", f.suggest("redrive", "--id", c.ID, "--type", c.Type)})
		case operate.Closed:
			steps = append(steps, goWithout(f, c)...)
		case operate.InFlight:
			steps = append(steps, step{"The sweeper retries " + name + ". Check that it is alive:", f.suggest("status")})
		case operate.Ready:
			steps = append(steps, step{"To release " + name + " now:", f.suggestFor("release", c.Ref)})
		default:
			steps = append(steps, step{"Go on from there:", f.suggestFor("inspect", c.Ref)})
		}
	}
	return steps
}

// goWithout advises releasing the message that waits for a cause, if it still does.
func goWithout(f *stackFlags, c operate.Cause) []step {
	if !c.Awaited {
		return nil
	}
	waiter := c.Path[len(c.Path)-1]
	return []step{{"Or let " + nameOf(waiter) + " go without it:", f.suggestFor("release", waiter)}}
}
