package faults

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/layover/layover/pkg/join"
)

// model is the oracle's view of an act. It shares no logic with the engine: it works from the
// script, from what crossed the queues, and from which payload was stored under which rules.
type model struct {
	*world
	engine    *join.Engine
	messages  []*message
	providers map[subject][]*message
}

// message is a payload with the terms that it is held to.
type message struct {
	payload
	kind
	*life
	// wants has its needs, one for each subject.
	wants []need
	// complete is when it, and all that it needs at any remove, had been acknowledged.
	complete time.Duration
}

func newModel(w *world) *model {
	engine := must(join.New(join.Config{Store: w.table, Queues: w.queues, Blobs: w.blobs, DeadLetters: deadLetters, Now: time.Now}))
	m := &model{world: w, engine: engine, providers: map[subject][]*message{}}
	for _, p := range w.script.messages {
		msg, stored := &message{life: w.history.life(p.Ref), complete: never}, must(engine.Message(direct, p.Ref))
		if stored == nil {
			w.breach(NothingLost, "%s is not in the table", name(p.Ref))
			continue
		}
		check(json.Unmarshal(stored.Payload, &msg.payload))
		if rival := w.script.rivals[p.Ref]; rival != nil && rival.Nonce == msg.Nonce {
			p = rival
		} else if msg.Nonce != p.Nonce {
			w.breach(NothingLost, "%s is stored as %s, which this act did not send", name(p.Ref), stored.Payload)
		}
		if msg.kind = w.script.schema[msg.Edition].kinds[p.Type]; msg.Edition > 0 {
			w.count(newRules)
		}
		if !msg.keyed {
			// The loser of a conflict is acknowledged once it is rejected, which says nothing of the winner.
			msg.start(0).acknowledged = w.history.acknowledged[p]
		}
		msg.wants = slices.Clone(p.Needs)
		if declared := (subject{p.ID, msg.kind.needs}); declared.Type != "" {
			if i := slices.IndexFunc(msg.wants, func(n need) bool { return n.subject == declared }); i >= 0 {
				msg.wants[i].Until = "" // Two needs of one subject become the stricter.
			} else {
				msg.wants = append(msg.wants, need{subject: declared})
			}
		}
		m.messages = append(m.messages, msg)
		m.providers[subjectOf(p.Ref)] = append(m.providers[subjectOf(p.Ref)], msg)
	}
	m.settle()
	return m
}

// moment says when a message did something for a need.
type moment func(provider *message, n need) time.Duration

func (msg *message) meetsOnceStored(n need) bool { return msg.storeOnly || n.Until == "stored" }

// mayMeet is the earliest that a message can have met a need.
func mayMeet(p *message, n need) time.Duration {
	if p.meetsOnceStored(n) {
		return p.start(0).delivered
	}
	first := never
	for _, s := range p.sends {
		if s.Kind == join.Released && s.delivered {
			first = min(first, s.arrived)
		}
	}
	return first
}

// surelyMeets is the time from which a message is certain to meet a need.
func surelyMeets(p *message, n need) time.Duration {
	if p.meetsOnceStored(n) {
		return p.start(0).acknowledged
	}
	return p.released
}

// willMeet is the time from which nothing but Layover's own work keeps a message from meeting a need.
func willMeet(p *message, n need) time.Duration {
	if p.meetsOnceStored(n) {
		return p.start(0).acknowledged
	}
	return p.complete
}

// met returns when enough messages had done that for a need.
func (m *model) met(n need, when moment) time.Duration {
	var times []time.Duration
	for _, p := range m.providers[n.subject] {
		times = append(times, when(p, n))
	}
	if slices.Sort(times); len(times) < max(n.Count, 1) {
		return never
	}
	return times[max(n.Count, 1)-1]
}

func (m *model) allMet(msg *message, when moment) (last time.Duration) {
	for _, n := range msg.wants {
		last = max(last, m.met(n, when))
	}
	return last
}

// settle works out each message's complete, by going round until nothing changes. It stays never
// for a cycle, and behind an orphan or a dead letter.
func (m *model) settle() {
	for changed := true; changed; {
		changed = false
		for _, msg := range m.messages {
			if slices.ContainsFunc(msg.sends, (*send).endsWait) {
				continue
			}
			if at := max(msg.start(0).acknowledged, m.allMet(msg, willMeet)); at < msg.complete {
				msg.complete, changed = at, true
			}
		}
	}
}

// endsWait reports whether the send is a dead letter that can reopen its wait.
func (s *send) endsWait() bool { return s.Kind == join.Expired || s.Kind == join.Undeliverable }

// generation is the most times that the wait can have been reopened by a time.
func (l *life) generation(at time.Duration) (n int) {
	for g, start := range l.starts {
		if start.delivered <= at {
			n = g
		}
	}
	return n
}

// deadline is the earliest that a generation of the message's wait may time out.
func (m *model) deadline(msg *message, generation int) time.Duration {
	// The engine keeps time to the millisecond.
	return msg.start(generation).delivered + msg.timeout - m.maxSkew() - time.Millisecond
}
