// Command example ships each order once its payment and its carrier are known.
// Deploy it with: make deploy HANDLER=pkg/layover/example
package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/layover/layover/pkg/layover"
)

type Pick struct{ SKU string }

type Needs struct {
	Payment   struct{ Amount int }     `layover:"payment"`
	Logistics struct{ Carrier string } `layover:"logistics"`
}

func ship(ctx context.Context, order layover.Release[Pick, Needs]) error {
	if order.Needs.Payment.Amount <= 0 {
		return layover.Never(errors.New("nothing was paid"))
	}
	slog.InfoContext(ctx, "shipped", "order", order.ID, "sku", order.Message.SKU, "carrier", order.Needs.Logistics.Carrier)
	return nil
}

func main() {
	var app layover.App
	layover.Handle(&app, "warehouse", ship)
	app.Start()
}
