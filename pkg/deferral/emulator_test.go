//go:build emulator

package deferral_test

import (
	"testing"

	"github.com/layover/layover/pkg/contract/awstest"
	"github.com/layover/layover/pkg/stack"
)

func TestOnAWSAdapters(t *testing.T) {
	suite(t, func(t *testing.T) backend {
		s := stack.New(stack.Settings{Table: awstest.Table(t), Bucket: awstest.Bucket(t)}, awstest.Emulator(t))
		return backend{s.Store(), s.Queues(), s.Blobs(), func(fifo bool) string { return awstest.Queue(t, fifo) }}
	})
}
