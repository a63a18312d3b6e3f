package main

import (
	"context"
	"errors"

	"github.com/troupe/troupe/harness"
)

// A tenant is a shop whose customers the service answers.
type tenant struct {
	name         string // has no dot
	token        string // what the shop's backend sends to this service
	apiKey       string // what pays for its model calls
	instructions string
	orders       map[string]order // by id; a real service has a database
}

type order struct {
	Item   string `json:"item"`
	Status string `json:"status"`
}

type orderQuery struct {
	ID string `json:"id" jsonschema:"The order's number, such as 1001."`
}

// lookUpOrder is a method, so the model has no way to name another tenant.
func (t *tenant) lookUpOrder(_ context.Context, query orderQuery) (order, error) {
	found, ok := t.orders[query.ID]
	if !ok {
		return order{}, errors.New("there is no such order") // the model reads this
	}
	return found, nil
}

// runOptions make a run the tenant's own. Its agent has one tool, and so no shell and no files.
func (t *tenant) runOptions() []harness.RunOption {
	return []harness.RunOption{
		harness.WithAgent(harness.Agent{
			Instructions: t.instructions,
			Endpoint:     harness.Endpoint{APIKey: t.apiKey},
			Tools:        []harness.Tool{harness.NewTool("look_up_order", "Returns an order's item and status.", t.lookUpOrder)},
			MaxSteps:     10,
		}),
		harness.WithTenant(t.name),
		harness.WithoutHistory(), // keeps events out of the Result; the conversation is still stored
	}
}
