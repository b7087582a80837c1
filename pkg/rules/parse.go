package rules

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

var topKeys = []string{"types", "unwrap", "type", "defaults", "unmatched", "rebalance"}

// Parse checks the text of a rules file. Its error joins an [*Error] for each fault, under that name.
func Parse(name string, src []byte) (*Rules, error) {
	p := &parser{file: name, mappings: map[*yaml.Node][]entry{}, compiled: map[string]*program{}}
	if len(src) > MaxFileBytes {
		p.fail(1, "the file is over the limit of %d bytes; is it the rules file?", MaxFileBytes)
		return nil, p.err()
	}
	p.src = src
	root := p.document()
	if root == nil {
		return nil, p.err()
	}
	r := p.rules(root)
	if len(p.faults) == 0 { // or else one fault would be reported as several
		p.check(r)
	}
	if len(p.faults) > 0 {
		return nil, p.err()
	}
	return r, nil
}

func (p *parser) rules(root *yaml.Node) *Rules {
	r := &Rules{typeName: p.builtin("type", ".type"), named: map[string]*messageType{}, unmatched: Reject}
	var types, defaults []entry
	var joins bool
	for _, e := range p.entries(root, "the file", "`types: {order: {}}`") {
		switch e.key {
		case "unwrap":
			if r.unwrap = p.expr(e); r.unwrap != nil && r.unwrap.src == "." {
				r.unwrap = nil
			}
		case "type":
			r.typeName = p.expr(e)
		case "types":
			types = p.entries(e.value, "`types`", "`{payment: {}, warehouse: {needs: [payment]}}`")
		case "defaults":
			defaults = p.entries(e.value, "`defaults`", "`{id: .order_id}`")
		case "unmatched":
			r.unmatched = map[string]Action{"dead-letter": Reject, "pass": Pass, "drop": Drop}[p.choice(e, "dead-letter", "pass", "drop")]
		case "rebalance": // pkg/rebalance reads it
			r.rebalances = true
			continue
		default:
			if slices.Contains(settingKeys, e.key) {
				p.fail(e.line, "`%s` is a type setting; indent it under a type, or under `defaults`", e.key)
			} else if !strings.HasPrefix(e.key, "x-") { // a home for anchors
				p.failUnknown(e, "at the top level", topKeys)
			}
			continue
		}
		joins = true
	}
	if len(types) == 0 && (joins || !r.rebalances) && len(p.faults) == 0 {
		p.fail(root.Line, "`types` is missing or empty; name each type of message under it, as in `types: {order: {}}`")
	}

	builtin := messageType{
		id:      parts{exprs: []*expr{p.builtin("id", ".id")}},
		release: true, timeout: time.Hour, retention: 14 * day, to: DefaultDestination,
	}
	inherited := p.settings(builtin, builtin, defaults, "in `defaults`")
	for _, e := range types {
		p.checkTypeName(e.key, e.line)
		what := "type " + quote(e.key)
		t := p.settings(inherited, builtin, p.entries(e.value, what, "`{needs: [payment]}`, or `{}` for no settings"), "in "+what)
		t.name, t.line = e.key, e.line
		r.types, r.names, r.named[t.name] = append(r.types, &t), append(r.names, t.name), &t
	}
	if line, set := inherited.own["version"]; set && !slices.ContainsFunc(r.types, (*messageType).keyed) {
		p.fail(line, "`version` orders keyed messages, and no type has a `key`; set `key`, or remove `version`")
	}
	return r
}

func (p *parser) checkTypeName(name string, line int) {
	if name == "" || len(name) > MaxTypeBytes || !utf8.ValidString(name) {
		p.fail(line, "a type's name must be 1 to %d bytes of UTF-8", MaxTypeBytes)
	}
}
