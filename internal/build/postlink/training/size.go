package training

import (
	"slices"

	"github.com/mcplimit/mcplimit/internal/build/postlink/wasm"
	"github.com/mcplimit/mcplimit/internal/build/workload"
)

// MeasureExecutedBytes returns, for each of the small calls, how many bytes of the module's code it runs at least once.
func MeasureExecutedBytes(m *wasm.Module) (totals []int, _ error) {
	// blockSizes has the size in bytes of each basic block, by probe id.
	var blockSizes []int
	probeBlock := func(point insertionPoint) (code []byte) {
		if point.previous == nil || endsBasicBlock(point.previous) {
			code = slices.Concat(wasm.Constant(0), encodeHookCall(m, len(blockSizes)), []byte{wasm.Drop})
			blockSizes = append(blockSizes, 0)
		}
		blockSizes[len(blockSizes)-1] += len(point.next)
		return code
	}
	entered := map[int]bool{}
	compiled, err := compileInstrumented(m, probeBlock, func(_ uint32, probeID int) { entered[probeID] = true })
	if err != nil {
		return nil, err
	}
	for _, c := range workload.Cases {
		if err := c.Run(compiled.Engine, func() { entered = map[int]bool{} }); err != nil {
			return nil, err
		}
		total := 0
		for probeID := range entered {
			total += blockSizes[probeID]
		}
		totals = append(totals, total)
	}
	return totals, nil
}

func endsBasicBlock(i wasm.Instruction) bool {
	return slices.Contains([]byte{wasm.If, wasm.Else, wasm.End, wasm.Loop, wasm.BrIf}, i.Opcode())
}
