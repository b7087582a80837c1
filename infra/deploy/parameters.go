package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parameters is parameters.yaml.
type parameters struct {
	Sources        list              `yaml:"Sources"`
	Destinations   map[string]string `yaml:"Destinations"`
	ScheduleQueues list              `yaml:"ScheduleQueues"`
	// Rest go to the template as they are.
	Rest map[string]list `yaml:",inline"`
}

// list is a YAML list, or one value with commas in it, as SAM takes a list.
type list []string

func (l *list) UnmarshalYAML(node *yaml.Node) error {
	values := []string{node.Value}
	if node.Kind != yaml.ScalarNode {
		if err := node.Decode(&values); err != nil {
			return err
		}
	}
	for value := range strings.SplitSeq(strings.Join(values, ","), ",") {
		if value = strings.TrimSpace(value); value != "" {
			*l = append(*l, value)
		}
	}
	return nil
}

func (l list) String() string { return strings.Join(l, ",") }

// declaration is one of the template's parameters.
type declaration struct {
	Default     string `yaml:"Default"`
	Description string `yaml:"Description"`
}

func (d declaration) derived() bool { return strings.HasPrefix(d.Description, "Set by make deploy") }

func parseDeclarations(template []byte) (map[string]declaration, error) {
	var t struct {
		Parameters map[string]declaration `yaml:"Parameters"`
	}
	if err := yaml.Unmarshal(template, &t); err != nil {
		return nil, fmt.Errorf("template.yaml: %w", err)
	}
	return t.Parameters, nil
}

// destinationName is what can stand in the functions' comma list of name=URL.
var destinationName = regexp.MustCompile(`^[^,=\s]+$`)

// parseParameters refuses a name that the template lacks, which SAM would pass over in silence.
func parseParameters(src []byte, declared map[string]declaration) (parameters, error) {
	var p parameters
	decoder := yaml.NewDecoder(bytes.NewReader(src))
	if err := decoder.Decode(&p); err != nil && !errors.Is(err, io.EOF) {
		return p, fmt.Errorf("%w\nwrite it like this:\n  Sources: [orders, payments]\n  Destinations: {billing: invoices}", err)
	}
	var second any
	if err := decoder.Decode(&second); second != nil || err != nil && !errors.Is(err, io.EOF) {
		return p, errors.New("there is a second YAML document: remove the --- line")
	}
	settable := slices.DeleteFunc(slices.Sorted(maps.Keys(declared)), func(name string) bool { return declared[name].derived() })
	for name := range p.Rest {
		if !slices.Contains(settable, name) {
			return p, fmt.Errorf("%q is not a parameter that you can set: choose from %s", name, strings.Join(settable, ", "))
		}
	}
	for name, queue := range p.Destinations {
		if !destinationName.MatchString(name) || queue == "" {
			return p, fmt.Errorf("destination %q needs a queue, and a name with no space, comma or equals sign", name)
		}
	}
	return p, nil
}
