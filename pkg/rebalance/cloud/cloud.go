// Package cloud connects the rebalancer to SQS, DynamoDB, CloudWatch and the real clock.
package cloud

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/layover/layover/pkg/parallel"
	"github.com/layover/layover/pkg/rebalance"
	"github.com/layover/layover/pkg/stack"
)

// New returns a rebalancer for the groups, with its leases and history in the stack's table.
func New(s *stack.Stack, config rebalance.Config) *rebalance.Rebalancer {
	return &rebalance.Rebalancer{
		Groups:  config.Groups,
		Queues:  &namedQueues{byURL: s.Queues(), client: sqs.NewFromConfig(s.Config)},
		Store:   s.Store(),
		Clock:   clock{},
		Volumes: volumes{cloudwatch.NewFromConfig(s.Config)},
	}
}

type clock struct{}

func (clock) Now() time.Time { return time.Now() }

func (clock) Each(n, width int, do func(int)) { parallel.Each(n, width, do) }

func (clock) Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
