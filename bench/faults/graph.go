package faults

import (
	"slices"
	"strconv"

	"github.com/layover/layover/pkg/join"
)

// graph builds messages that depend on each other, in one of several shapes. Parents come first.
type graph struct {
	dice
	// prefix starts each id. Every act uses the same ones.
	prefix   string
	messages []*payload
}

// add returns the message of an id and type, which is a new one if the type is keyed.
func (g *graph) add(id int, typ string) *payload {
	p := &payload{Ref: join.Ref{ID: g.prefix + strconv.Itoa(id), Type: typ}, Nonce: g.Uint32()}
	if slices.Contains(keyedTypes, typ) {
		p.Key, p.Version = strconv.Itoa(len(g.messages)), 1+g.IntN(120)
	} else if i := slices.IndexFunc(g.messages, func(other *payload) bool { return other.Ref == p.Ref }); i >= 0 {
		return g.messages[i]
	}
	g.messages = append(g.messages, p)
	return p
}

func (g *graph) any(id int) *payload { return g.add(id, pick(g.dice, allTypes...)) }

func (g *graph) link(child, parent *payload, count int) {
	n := need{subject: subjectOf(parent.Ref), Count: count}
	if g.chance(0.2) {
		n.Until = "stored"
	}
	if !slices.ContainsFunc(child.Needs, func(other need) bool { return other.subject == n.subject }) {
		child.Needs = append(child.Needs, n)
	}
}

// tangle is a random graph over a few ids, now and then with cycles.
func (g *graph) tangle() {
	ids, cyclic := 1+g.IntN(4), g.chance(0.3)
	for range 3 + g.IntN(12) {
		g.any(g.IntN(ids))
	}
	for i, child := range g.messages {
		if cyclic {
			i = len(g.messages)
		}
		for range min(i, g.IntN(4)) {
			parent, count := g.messages[g.IntN(i)], 0
			if parent.Key != "" && g.chance(0.4) {
				count = 1 + g.IntN(2)
			}
			g.link(child, parent, count)
		}
	}
}

// pairs are the plainest race: a parent and its child, of one id or two.
func (g *graph) pairs() {
	for id := range 2 + g.IntN(6) {
		parent := g.any(2 * id)
		if child := g.any(2*id + g.IntN(2)); subjectOf(child.Ref) != subjectOf(parent.Ref) {
			g.link(child, parent, 0)
		}
	}
}

// chain may be long enough for the sweeper's shortcuts, and may close into a ring.
func (g *graph) chain() {
	typ := pick(g.dice, allTypes...)
	last := g.any(0)
	for id := range pick(g.dice, 3, 6, 20, 40) {
		next := g.add(id+1, typ)
		g.link(next, last, 0)
		last = next
	}
	if g.chance(0.15) {
		g.link(g.messages[0], last, 0)
	}
}

// fanIn has more needs than a wait can carry or the engine reads at once.
func (g *graph) fanIn() {
	for id := range pick(g.dice, 9, 30) {
		g.any(id)
	}
	parents := g.messages
	child := g.any(len(parents))
	for _, parent := range parents {
		g.link(child, parent, 0)
	}
}

// fanOut has more watches than a wake's first page.
func (g *graph) fanOut() {
	parents := []*payload{g.add(0, "a"), g.add(0, pick(g.dice, "b", "version"))}
	for id := range pick(g.dice, 5, 25) {
		g.link(g.any(id+1), pick(g.dice, parents...), 0)
	}
}

// counted has several waiters for a number of parts, of which there may be too few.
func (g *graph) counted() {
	parts := 2 + g.IntN(12)
	for range parts {
		g.add(0, "part")
	}
	for id := range 1 + g.IntN(3) {
		g.link(g.add(id, pick(g.dice, plainTypes...)), g.messages[0], parts+pick(g.dice, -1, 0, 0, 0, 1))
	}
}

// versions has children of an id that has many versions, some of which wait themselves.
func (g *graph) versions() {
	root := g.add(0, "a")
	for range 2 + g.IntN(6) {
		if version := g.add(1, "version"); g.chance(0.3) {
			g.link(version, root, 0)
		}
	}
	for id := range 1 + g.IntN(5) {
		g.link(g.add(id+1, pick(g.dice, "b", "c", "part")), g.messages[1], 0)
	}
}
