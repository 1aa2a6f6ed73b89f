package classify

import (
	"github.com/mcplimit/mcplimit/classify/jsonrpc"
	"github.com/mcplimit/mcplimit/policy"
)

// newProjection returns the members to keep of a request's messages, or nil if the policy needs only their names.
func newProjection(p *policy.Policy) *jsonrpc.Projection {
	if len(p.Arguments) == 0 && len(p.Wrappers) == 0 && len(p.ActualCostKeys()) == 0 {
		return nil
	}
	projection := jsonrpc.NewProjection()
	for _, key := range p.ActualCostKeys() {
		projection.Add("params", "_meta", key)
	}
	arguments := projection.Add("params", "arguments")
	argumentObjects := []*jsonrpc.Projection{arguments}
	for _, wrapper := range p.Wrappers {
		arguments.Add(wrapper.Name...)
		for _, path := range wrapper.ArgumentPaths {
			argumentObjects = append(argumentObjects, arguments.Add(path...))
		}
	}
	for _, object := range argumentObjects {
		for _, argument := range p.Arguments {
			object.Add(argument.Path...)
		}
	}
	return projection
}

// Projection returns the members that a scanner must keep for the classifier. It may be nil.
func (c *Classifier) Projection() *jsonrpc.Projection { return c.projection }
