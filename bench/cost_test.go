package bench

import "testing"

// cost bills the requests of the real adapters. The sweeper finds nothing due in this traffic, so
// what it costs is in [BenchmarkIdle].
func cost(orders int, s sequence) simulation {
	return func(t *testing.T) figures {
		m := newModel(t).deployWithSDK()
		m.play(steady(orders, s).messages())
		bill, n := m.finish(), float64(orders)
		millions := n / 1e6
		return figures{
			"WRU/order": bill.WriteUnits / n, "RRU/order": bill.ReadUnits / n, "USD/Morders": bill.USD() / millions,
			"DynamoDB-USD/Morders": bill.TableUSD() / millions,
			"SQS-USD/Morders":      bill.QueueUSD() / millions,
			"Lambda-USD/Morders":   bill.FunctionUSD() / millions,
			"stored-B/order":       float64(m.table.StoredBytes()) / n,
		}
	}
}

func BenchmarkCost(b *testing.B) {
	const orders = 6000
	b.Run("ordered", cost(orders, ordered).benchmark)
	b.Run("reversed", cost(orders, reversed).benchmark)
	b.Run("shuffled", cost(orders, shuffled).benchmark)
}

func TestCostTarget(t *testing.T) {
	cost(100, ordered).run(t).atMost(t, "WRU/order", 5)
	cost(100, reversed).run(t).atMost(t, "WRU/order", 8)
	cost(600, shuffled).run(t).atMost(t, "USD/Morders", 6)
}
