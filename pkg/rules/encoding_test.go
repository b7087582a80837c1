package rules

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

var (
	anyNumber = rapid.Map(
		rapid.StringMatching(`-?(0|[19][019]{0,3}|[1-9][0-9]{0,25})(\.[019]{1,4})?([eE][+-]?(0|1|39|40|41|42|300))?`),
		func(s string) any { return json.Number(s) })
	anyText    = rapid.StringOfN(rapid.RuneFrom([]rune("\x00 !\"#0a}~\x7fé😀")), 1, 4, -1).AsAny()
	anyVersion = rapid.SliceOfN(rapid.OneOf(anyNumber, anyText), 1, 3)
)

// compareScalars is the order that versions must keep, by exact arithmetic.
func compareScalars(a, b any) int {
	x, xIsNumber := a.(json.Number)
	y, yIsNumber := b.(json.Number)
	switch {
	case xIsNumber && yIsNumber:
		xRat, _ := new(big.Rat).SetString(string(x))
		yRat, _ := new(big.Rat).SetString(string(y))
		return xRat.Cmp(yRat)
	case xIsNumber:
		return -1
	case yIsNumber:
		return 1
	}
	return cmp.Compare(a.(string), b.(string))
}

func checkVersionOrder(t interface{ Fatalf(string, ...any) }, a, b []any) {
	x, errX := appendVersion(nil, a)
	y, errY := appendVersion(nil, b)
	if errX != nil || errY != nil {
		t.Fatalf("%v, %v", errX, errY)
	}
	if got, want := slices.Compare(x, y), slices.CompareFunc(a, b, compareScalars); got != want {
		t.Fatalf("%q and %q compare as %d, but %s and %s as %d", a, b, want, x, y, got)
	}
	if slices.Min(x) <= ' ' || slices.Max(x) > '~' {
		t.Fatalf("%q is not printable", x)
	}
}

func TestVersionsKeepTheirOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shared := anyVersion.Draw(t, "shared")[1:]
		for range 10 {
			checkVersionOrder(t, slices.Concat(shared, anyVersion.Draw(t, "a")), slices.Concat(shared, anyVersion.Draw(t, "b")))
		}
	})
}

func FuzzVersion(f *testing.F) {
	f.Add("-1.5", "-1.55")
	f.Add("1e40", "9e39")
	f.Add("a", "a b")
	f.Fuzz(func(t *testing.T, a, b string) {
		var versions [2][]any
		for i, s := range []string{a, b} {
			if _, exponent, _ := strings.Cut(strings.ToLower(s), "e"); s == "" || len(s) > 80 || len(exponent) > 4 {
				return
			}
			if versions[i] = []any{s}; isNumber(s) {
				versions[i] = []any{json.Number(s)}
			}
		}
		checkVersionOrder(t, versions[0], versions[1])
	})
}

// These are stored, so they must never change.
func TestStoredEncodingsAreFixed(t *testing.T) {
	version, _ := appendVersion(nil, []any{42, -0.5, json.Number("0.0"), json.Number("1e50"), "a b"})
	if want := `PQ42!MPj~NP~0000000511!Ta"20b!`; string(version) != want {
		t.Errorf("version is %s, want %s", version, want)
	}
	v, _, _ := decode(`{"b":[null,true,-12.50],"a":"é"}`)
	if got, want := string(appendCanonical(nil, v)), "{\x02s\x01as\x02és\x01b[\x03nt-\x03125\x04"; got != want {
		t.Errorf("the canonical form is %q, want %q", got, want)
	}
	if got, want := fmt.Sprintf("%x", hashOf(nil, 0)), "1b16b1df538ba12dc3f97edbb85caa70"; got != want {
		t.Errorf("the hash of null is %s, want %s", got, want)
	}
}

func TestHashIsEqualForEqualValuesAlone(t *testing.T) {
	r := keeping(t, ".id")
	seen := map[[16]byte]int{}
	for class, spellings := range [][]string{
		{`{"a":1,"b":"é/"}`, ` { "b" : "\u00e9\/", "a" : 1.0 }`, `{"a":2,"b":"é/","a":10e-1}`},
		{`{"a":"1","b":"é/"}`}, {`0`, `-0.0`}, {`9007199254740992`}, {`9007199254740993`}, {`1e99999999999`}, {`2e99999999999`},
		{`["a","b"]`}, {`["b","a"]`}, {`["ab"]`}, {`[[],[]]`}, {`[[[]]]`}, {`{}`}, {`[]`}, {`null`}, {`false`}, {`""`},
	} {
		for _, spelling := range spellings {
			seen[wantStored(t, r, `{"type":"a","id":1,"x":`+spelling+`}`).Hash] = class
		}
		if len(seen) != class+1 {
			t.Fatalf("%d hashes after %q, want %d", len(seen), spellings, class+1)
		}
	}
}

func TestANumbersIDIsItsValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := anyNumber.Draw(t, "a"), anyNumber.Draw(t, "b")
		x, _ := textOf(a, MaxIDBytes)
		y, _ := textOf(b, MaxIDBytes)
		if !isNumber(x) || compareScalars(a, json.Number(x)) != 0 || (x == y) != (compareScalars(a, b) == 0) {
			t.Fatalf("%s is %s, and %s is %s", a, x, b, y)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(benchmarkBody)
	f.Add(` [ [], {}, [{}], {"":[[]], "a\"\\":-1e+2}, "\ud83d\ude00", null ] `)
	f.Fuzz(func(t *testing.T, text string) {
		got, compact, err := decode(text)
		if err != nil {
			if json.Valid([]byte(text)) && utf8.ValidString(text) && len(text) < 2*MaxNesting {
				t.Fatal(err)
			}
			return
		}
		var want any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if decoder.Decode(&want) != nil || !json.Valid(compact) || !reflect.DeepEqual(got, want) && !strings.Contains(fmt.Sprint(got), "\xff") {
			t.Fatalf("got %#v, want %#v", got, want)
		}
	})
}
