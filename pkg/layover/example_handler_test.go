package layover_test

import (
	"context"
	"fmt"
	"log"

	"github.com/layover/layover/pkg/layover"
	"github.com/layover/layover/pkg/layover/layovertest"
)

func ExampleHandle() {
	const rules = `
type: .event
defaults: {id: .order_id}
types:
  payment: {release: false}
  line: {release: false, key: .sku}
  warehouse:
    needs: [payment, {type: line, count: .lines}]
`
	type Pick struct{ Site string }
	type Needs struct {
		Payment struct{ Amount int }   `layover:"payment"`
		Lines   []struct{ SKU string } `layover:"line"`
	}

	var app layover.App
	layover.Handle(&app, "warehouse", func(_ context.Context, order layover.Release[Pick, Needs]) error {
		fmt.Println("ship", order.ID, "from", order.Message.Site, order.Needs.Lines, "paid", order.Needs.Payment.Amount)
		return nil
	})

	// In Lambda, app.Start() takes the place of the rest.
	kit, err := layovertest.New(rules, &app)
	if err != nil {
		log.Fatal(err)
	}
	err = kit.Feed(
		`{"event": "warehouse", "order_id": "A1", "site": "Leeds", "lines": 2}`,
		`{"event": "line", "order_id": "A1", "sku": "kettle"}`,
		`{"event": "payment", "order_id": "A1", "amount": 4200}`,
		`{"event": "line", "order_id": "A1", "sku": "mug"}`,
	)
	if err != nil {
		log.Fatal(err)
	}
	// Output: ship A1 from Leeds [{kettle} {mug}] paid 4200
}
