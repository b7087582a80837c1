package rules

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// Error is one fault in a rules file. [Parse] joins all that it finds.
type Error struct {
	File string
	Line int
	// Message gives the cause and the fix.
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message) }

const maxFaults = 20

// parser walks YAML nodes, which keep their lines and their order, and collects faults.
type parser struct {
	file     string
	src      []byte
	faults   []Error
	mappings map[*yaml.Node][]entry // so that an anchor is read once, however often it is merged
	compiled map[string]*program
}

// entry is one key of a mapping, and its value.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

func (p *parser) fail(line int, format string, args ...any) {
	fault := Error{p.file, line, fmt.Sprintf(format, args...)}
	if len(p.faults) < maxFaults && !slices.Contains(p.faults, fault) {
		p.faults = append(p.faults, fault)
	}
}

func (p *parser) err() error {
	slices.SortStableFunc(p.faults, func(a, b Error) int { return a.Line - b.Line })
	errs := make([]error, len(p.faults))
	for i := range p.faults {
		fault := &p.faults[i]
		if lines := bytes.Split(p.src, []byte("\n")); fault.Line <= len(lines) && bytes.ContainsAny(lines[fault.Line-1], "\u00a0‘’“”") {
			fault.Message += " (this line holds a no-break space or a curly quote, as pasted text does: retype it)"
		}
		errs[i] = fault
	}
	return errors.Join(errs...)
}

// document returns the root of the file's one document, or nil after a fault.
func (p *parser) document() *yaml.Node {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(p.src)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			if root == nil {
				p.fail(1, "the file is empty; start with `types: {order: {}}`")
			}
			return root
		case err != nil:
			p.failSyntax(err)
			return nil
		case isNull(doc.Content[0]):
		case root != nil:
			p.fail(doc.Line, "a second YAML document starts here; remove the `---` and keep one set of rules")
			return nil
		default:
			root = doc.Content[0]
		}
	}
}

var syntaxError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

func (p *parser) failSyntax(err error) {
	m := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(m[1])
	fix := `check the indentation, and put '…' round "*" and round any expression that holds [ ] { } , # or ": "`
	if strings.Contains(m[2], "UTF-8") {
		line = 1 + slices.IndexFunc(bytes.Split(p.src, []byte("\n")), func(l []byte) bool { return !utf8.Valid(l) })
		fix = "save the file as UTF-8"
	} else if bytes.Contains(p.src, []byte("\n\t")) {
		fix = "indent with spaces, not tabs"
	}
	p.fail(max(line, 1), "not valid YAML: %s; %s", clip(m[2]), fix)
}

// entries returns a mapping's keys in order, with merges (<<) applied. Null is an empty mapping.
func (p *parser) entries(n *yaml.Node, what, example string) []entry {
	n = resolve(n)
	if known, ok := p.mappings[n]; ok || isNull(n) {
		return known
	}
	if n.Kind != yaml.MappingNode {
		p.fail(n.Line, "%s must be a mapping, such as %s", what, example)
		return nil
	}
	p.mappings[n] = nil // a mapping that merges itself adds nothing

	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := resolve(pair[0])
		if first, twice := lines[key.Value]; twice {
			p.fail(pair[0].Line, "%s is given twice, here and on line %d; remove one", quote(key.Value), first)
		} else if key.Kind != yaml.ScalarNode {
			p.fail(key.Line, "a key in %s must be a plain name", what)
		}
		lines[key.Value] = pair[0].Line
	}
	var all []entry
	for pair := range slices.Chunk(n.Content, 2) {
		if key := resolve(pair[0]); key.Tag != "!!merge" {
			all = append(all, entry{key.Value, pair[0].Line, resolve(pair[1])})
			continue
		}
		for _, merged := range items(pair[1]) {
			for _, e := range p.entries(merged, "what << merges", "*anchor") {
				if _, given := lines[e.key]; !given {
					lines[e.key] = e.line
					all = append(all, e)
				}
			}
		}
	}
	p.mappings[n] = all
	return all
}

// items returns the members of a list. Anything else is a list of one.
func items(n *yaml.Node) []*yaml.Node {
	if n = resolve(n); n.Kind != yaml.SequenceNode {
		return []*yaml.Node{n}
	}
	members := make([]*yaml.Node, len(n.Content))
	for i, member := range n.Content {
		members[i] = resolve(member)
	}
	return members
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// scalar returns a value's text, whatever YAML takes its type to be.
func (p *parser) scalar(e entry, want string) (string, bool) {
	if e.value.Kind != yaml.ScalarNode || isNull(e.value) || strings.TrimSpace(e.value.Value) == "" {
		p.fail(e.line, "`%s` must be %s", e.key, want)
		return "", false
	}
	return e.value.Value, true
}

// choice returns a value that must be one of a few words.
func (p *parser) choice(e entry, words ...string) string {
	want := strings.Join(words[:len(words)-1], ", ") + " or " + words[len(words)-1]
	word, ok := p.scalar(e, want)
	if ok && !slices.Contains(words, word) {
		p.fail(e.line, "`%s` cannot be %s; %s", e.key, quote(word), suggest(word, words, "use "+want))
	}
	return word
}

func (p *parser) failUnknown(e entry, where string, known []string) {
	p.fail(e.line, "unknown key %s %s; %s", quote(e.key), where, suggest(e.key, known, "the keys are "+strings.Join(known, ", ")))
}

// suggest offers the known word that was probably meant, or else the other advice.
func suggest(word string, known []string, otherwise string) string {
	word = strings.ToLower(clip(word))
	nearest := min(2, len(word)/2) + 1
	for _, k := range known {
		if d := levenshtein.ComputeDistance(word, strings.ToLower(k)); d < nearest {
			nearest, otherwise = d, "did you mean "+quote(k)+"?"
		}
	}
	return otherwise
}
