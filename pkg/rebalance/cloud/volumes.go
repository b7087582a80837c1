package cloud

import (
	"context"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"
)

// volumesTimeout keeps a slow CloudWatch from holding up a sample.
const volumesTimeout = 3 * time.Second

// volumes reads SQS's own metrics, so a new install already has a day of them.
type volumes struct {
	client cloudwatch.GetMetricDataAPIClient
}

// Hourly implements rebalance.Volumes. One call takes 500 metrics, which is also the largest group.
func (v volumes) Hourly(ctx context.Context, queues []string, end time.Time) ([24]float64, error) {
	ctx, cancel := context.WithTimeout(ctx, volumesTimeout)
	defer cancel()
	input := &cloudwatch.GetMetricDataInput{StartTime: aws.Time(end.Add(-24 * time.Hour)), EndTime: &end}
	for i, name := range queues {
		input.MetricDataQueries = append(input.MetricDataQueries, types.MetricDataQuery{
			Id: aws.String("q" + strconv.Itoa(i)),
			MetricStat: &types.MetricStat{Stat: aws.String("Sum"), Period: aws.Int32(3600), Metric: &types.Metric{
				Namespace: aws.String("AWS/SQS"), MetricName: aws.String("NumberOfMessagesSent"),
				Dimensions: []types.Dimension{{Name: aws.String("QueueName"), Value: &name}},
			}},
		})
	}
	var hourly [24]float64
	for pages := cloudwatch.NewGetMetricDataPaginator(v.client, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return [24]float64{}, err
		}
		for _, result := range page.MetricDataResults {
			for i := range min(len(result.Timestamps), len(result.Values)) {
				if k := int(end.Sub(result.Timestamps[i].Truncate(time.Hour))/time.Hour) - 1; k >= 0 && k < len(hourly) {
					hourly[k] += result.Values[i]
				}
			}
		}
	}
	return hourly, nil
}
