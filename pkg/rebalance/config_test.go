package rebalance

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const everySetting = `types: {}
rebalance:
  orders:
    queues: [a, [b, c]]
    weight: 2
    hours: {9: 1.5}
    spread: even
    max_moves_per_hour: 1_000
    dry_run: true
  plain:
    queues: [001, e]
`

func TestEverySettingIsReadHoweverTheFileWasSaved(t *testing.T) {
	orders := Group{Name: "orders", Queues: []string{"a", "b", "c"}, Consumers: map[string]int{"b": 2, "c": 2}, Weight: 2, Even: true, MaxMoves: 1000, DryRun: true}
	orders.Hours[9] = 1.5
	want := Config{Groups: []Group{orders, NewGroup("plain", "001", "e")}}
	for _, src := range []string{everySetting, "\uFEFF" + everySetting, strings.ReplaceAll(everySetting, "\n", "\r\n"), "---\n" + everySetting + "---\n"} {
		got, err := Parse("f", []byte(src))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v %s", src, err, diff)
		}
	}
}

func TestAFileWithoutGroupsHasNone(t *testing.T) {
	for _, src := range []string{"", "# nothing\n", "types: {}", "rebalance:", "rebalance: {}"} {
		if got, err := Parse("f", []byte(src)); err != nil || len(got.Groups) > 0 {
			t.Errorf("%q: %v, %v", src, got, err)
		}
	}
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	for settings, want := range map[string]string{
		"queues: [a, b.fifo]":                    `f:3: "b.fifo" is a FIFO queue: moving its messages would break their order`,
		"queues: [a, 'https://sqs.test/1/b']":    `f:3: write the queue's name alone, "b"`,
		"queues: [a, 'b c']":                     `f:3: queue name "b c" must be`,
		"queues: [a, a]":                         `f:3: queue "a" is already in group "g"`,
		"queues: [a, b]\n  h: {queues: [b, c]}":  `f:4: queue "b" is already in group "g"`,
		"queues: [a, b]\n  g: {queues: [c, d]}":  `f:4: "g" is given twice`,
		"queues: [a]":                            `f:2: group "g" needs 2 to 500 queues`,
		"queues: a, b":                           `f:3: "queues" must be a list`,
		"queues: [a, [[b]]]":                     `f:3: queue name "" must be`,
		"queue: [a, b]":                          `f:3: unknown key "queue"; did you mean "queues"?`,
		"members: [a, b]":                        `f:3: unknown key "members"; the keys here are dry_run,`,
		"queues: [a, b]\n\tweight: 2":            `indent with spaces, not tabs`,
		"queues: [a, “b”]":                       `f:3: queue name "“b”" must be 1 to 80 letters, digits, hyphens or underscores (this line holds`,
		"weight: .nan":                           `f:3: "weight" must be a plain number from 0.01 to 100`,
		"max_moves_per_hour: 1,000":              `f:3: "max_moves_per_hour" must be a plain number`,
		"max_moves_per_hour: 1.5":                `must be a whole number`,
		"hours: {24: 1}":                         `f:3: a key of "hours" must be a plain number from 0 to 23`,
		"dry_run:":                               `f:3: "dry_run" must be true or false`,
		"spread: evenly":                         `f:3: "spread" must be capacity or even`,
		"queues: [a, b]\n---\nrebalance: {h: 1}": `f:4: a second YAML document`,
	} {
		if _, err := Parse("f", []byte("rebalance:\n  g:\n    "+settings)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", settings, err, want)
		}
	}
}

func TestGroupsCanShareSettingsByAMerge(t *testing.T) {
	config, err := Parse("f", []byte("x-shared: &s {weight: 2, dry_run: true}\nrebalance: {g: {<<: *s, weight: 3, queues: [a, b]}}"))
	if err != nil || config.Groups[0].Weight != 3 || !config.Groups[0].DryRun {
		t.Errorf("%+v, %v", config, err)
	}
}

func TestNumbersWithLeadingZerosAreDecimal(t *testing.T) {
	config, err := Parse("f", []byte("rebalance: {g: {queues: [a, b], hours: {08: 2}, max_moves_per_hour: 0100}}"))
	if err != nil || config.Groups[0].Hours[8] != 2 || config.Groups[0].MaxMoves != 100 {
		t.Errorf("%+v, %v", config, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(everySetting))
	f.Add([]byte("rebalance: &a {g: {queues: &q [*q, *a]}}"))
	f.Fuzz(func(t *testing.T, src []byte) {
		config, _ := Parse("f", src)
		for _, name := range config.Queues() {
			if !queueName.MatchString(name) {
				t.Errorf("accepted %q", name)
			}
		}
	})
}
