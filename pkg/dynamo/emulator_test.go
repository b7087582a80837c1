//go:build emulator

package dynamo_test

import (
	"testing"

	"github.com/layover/layover/pkg/contract"
	"github.com/layover/layover/pkg/contract/awstest"
	"github.com/layover/layover/pkg/stack"
	"github.com/layover/layover/pkg/store"
)

func TestContract(t *testing.T) {
	contract.Store(t, func(t *testing.T) store.Store {
		return stack.New(stack.Settings{Table: awstest.Table(t)}, awstest.Emulator(t)).Store()
	})
}
