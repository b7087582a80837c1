//go:build emulator

package awss3_test

import (
	"testing"

	"github.com/layover/layover/pkg/contract"
	"github.com/layover/layover/pkg/contract/awstest"
	"github.com/layover/layover/pkg/stack"
)

func TestContract(t *testing.T) {
	contract.Blobs(t, stack.New(stack.Settings{Bucket: awstest.Bucket(t)}, awstest.Emulator(t)).Blobs())
}
