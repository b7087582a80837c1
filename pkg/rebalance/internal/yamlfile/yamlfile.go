// Package yamlfile reads settings from YAML strictly, and names the file and line of each mistake.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxBytes is the size of the largest file that is read.
const MaxBytes = 1 << 20

// A Value is one node of a file.
type Value struct {
	file string
	key  string
	node *yaml.Node
}

// Field reads the value of one key.
type Field func(Value) error

// Parse returns the one document in src. An empty file gives an empty value.
func Parse(file string, src []byte) (Value, error) {
	root := Value{file: file, key: "the file", node: &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: 1}}
	if len(src) > MaxBytes {
		return root, fmt.Errorf("%s: the file is over the limit of %d bytes", file, MaxBytes)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(src))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return root, fmt.Errorf("%s: %w", file, err)
		}
		switch next := root.child(root.key, document.Content[0]); {
		case next.empty():
		case root.empty():
			root = next
		default:
			return root, next.Errorf("a second document starts here; remove the --- above it")
		}
	}
}

func (v Value) child(key string, node *yaml.Node) Value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return Value{v.file, key, node}
}

func (v Value) empty() bool { return v.node.ShortTag() == "!!null" }

// Errorf returns an error at the value's line.
func (v Value) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", v.file, v.node.Line, fmt.Sprintf(format, args...))
}

// Text returns a scalar as it was written, and "" for anything else.
func (v Value) Text() string { return v.node.Value }

// Pairs visits the entries of a mapping in order, and stops at the first error.
func (v Value) Pairs(visit func(key, value Value) error) error {
	if v.empty() {
		return nil
	}
	if v.node.Kind != yaml.MappingNode {
		return v.Errorf("%s must be a mapping, written as key: value", v.key)
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(v.node.Content, 2) {
		key := v.child("a key of "+v.key, pair[0])
		if seen[key.Text()] {
			return key.Errorf("%q is given twice", key.Text())
		}
		seen[key.Text()] = true
		if err := visit(key, v.child(fmt.Sprintf("%q", key.Text()), pair[1])); err != nil {
			return err
		}
	}
	return nil
}

// Fields reads a mapping that may hold only the given keys.
func (v Value) Fields(fields map[string]Field) error {
	return v.Pairs(func(key, value Value) error {
		read, ok := fields[key.Text()]
		if !ok {
			return key.Errorf("unknown key %q; the keys here are %s", key.Text(), strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		return read(value)
	})
}

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.node.Kind == yaml.SequenceNode }

// Items visits the entries of a list in order, and stops at the first error.
func (v Value) Items(visit Field) error {
	if !v.IsList() {
		return v.Errorf("%s must be a list, such as [a, b]", v.key)
	}
	for _, node := range v.node.Content {
		if err := visit(v.child("an entry of "+v.key, node)); err != nil {
			return err
		}
	}
	return nil
}

// Number reads a number from low to high.
func Number[T int | float64](to *T, low, high T) Field {
	return func(v Value) error {
		// Not Decode, which takes a leading zero for octal.
		n, err := strconv.ParseFloat(strings.ReplaceAll(v.Text(), "_", ""), 64)
		if err != nil || math.IsNaN(n) || n < float64(low) || n > float64(high) {
			return v.Errorf("%s must be a plain number from %.10g to %.10g, not %q", v.key, float64(low), float64(high), v.Text())
		}
		if *to = T(n); float64(*to) != n {
			return v.Errorf("%s must be a whole number, not %q", v.key, v.Text())
		}
		return nil
	}
}

// Bool reads true or false.
func Bool(to *bool) Field {
	return func(v Value) error {
		if v.empty() || v.node.Decode(to) != nil {
			return v.Errorf("%s must be true or false, not %q", v.key, v.Text())
		}
		return nil
	}
}

// Either reads one of two words, and sets to if it is the second.
func Either(to *bool, first, second string) Field {
	return func(v Value) error {
		if *to = v.Text() == second; !*to && v.Text() != first {
			return v.Errorf("%s must be %s or %s, not %q", v.key, first, second, v.Text())
		}
		return nil
	}
}
