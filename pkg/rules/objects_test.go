package rules_test

import (
	"strings"
	"testing"

	"github.com/layover/layover/pkg/rules"
)

func TestABodyMayHoldObjectsUpToTheLimit(t *testing.T) {
	apply := func(objects int) rules.Result {
		body := `{"id":1,"type":"a","rows":[{}` + strings.Repeat(",{}", objects-2) + `]}`
		return rules.Default().Apply(t.Context(), rules.Input{Body: body})[0]
	}
	if got := apply(rules.MaxObjects); got.Action != rules.Store {
		t.Errorf("at the limit: %s", got.Reason)
	}
	if got := apply(rules.MaxObjects + 1); got.Action != rules.Reject || !strings.Contains(got.Reason, "350000 objects") {
		t.Errorf("past the limit: %v, %q", got.Action, got.Reason)
	}
}
