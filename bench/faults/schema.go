package faults

import (
	"fmt"
	"strings"
	"time"

	"github.com/layover/layover/pkg/rules"
)

// kind is a message type, as the oracle knows it. Package rules only ever sees it as YAML.
type kind struct {
	keyed, versioned bool
	storeOnly        bool
	timeout          time.Duration
	partial          bool // on_timeout: release
	ordered          bool // it goes to the FIFO destination
	// needs is a type of the same id that the rules ask for, beside the needs that a message carries.
	needs string
}

// edition is one version of the rules.
type edition struct {
	kinds map[string]kind
	yaml  string
	rules *rules.Rules
}

// schema is the rules before and after a deploy.
type schema [2]edition

var (
	plainTypes = []string{"a", "b", "c", "d"}
	keyedTypes = []string{"part", "version"}
	allTypes   = append(plainTypes[:4:4], keyedTypes...)
)

func newSchema(d dice) *schema {
	s := &schema{{kinds: map[string]kind{}}, {kinds: map[string]kind{}}}
	for _, name := range allTypes {
		s[0].kinds[name] = newKind(d, name)
		if s[1].kinds[name] = s[0].kinds[name]; d.chance(0.4) {
			s[1].kinds[name] = newKind(d, name)
		}
	}
	for n := range s {
		s[n].yaml = s[n].write(n)
		s[n].rules = must(rules.Parse("layover.yaml", []byte(s[n].yaml)))
	}
	return s
}

func newKind(d dice, name string) kind {
	k := kind{keyed: name == "part" || name == "version", versioned: name == "version", storeOnly: d.chance(0.25)}
	if k.storeOnly {
		return k
	}
	k.timeout = pick(d, 20*time.Second, 2*time.Minute, 10*time.Minute, time.Hour, time.Hour, day)
	k.partial, k.ordered = d.chance(0.25), d.chance(0.3)
	if name == "d" && d.chance(0.5) {
		k.needs = pick(d, "a", "version")
	}
	return k
}

// write has `keep` stamp each payload with the edition, which tells the oracle whose terms it is held to.
func (e *edition) write(number int) string {
	var out strings.Builder
	fmt.Fprintf(&out, "defaults: {keep: '. + {edition: %d}'}\ntypes:\n", number)
	for _, name := range allTypes {
		k := e.kinds[name]
		fmt.Fprintf(&out, "  %s:\n    release: %t\n", name, !k.storeOnly)
		set := func(wanted bool, setting string) {
			if wanted {
				fmt.Fprintf(&out, "    %s\n", setting)
			}
		}
		set(k.keyed, "key: .key")
		set(k.versioned, "version: .version")
		set(!k.storeOnly, "needs_from: .needs")
		set(!k.storeOnly, fmt.Sprintf("timeout: %ds", k.timeout/time.Second))
		set(k.needs != "", "needs: ["+k.needs+"]")
		set(k.partial, "on_timeout: release")
		set(k.ordered, "to: ordered")
	}
	return out.String()
}
