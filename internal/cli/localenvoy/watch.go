package localenvoy

import (
	"bytes"
	"context"
	"os"
	"time"
)

// watchFile sends a file's content whenever it has changed. It polls, because editors and mounted
// ConfigMaps replace a file in ways that break a watch on it. It waits for two equal reads, since
// a file that is half written, or still empty, may be a valid policy.
func watchFile(ctx context.Context, file string, sent []byte) <-chan []byte {
	changes := make(chan []byte)
	go func() {
		for previous := sent; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			content, err := os.ReadFile(file)
			if err != nil {
				continue // an editor is replacing it
			}
			if bytes.Equal(content, previous) && !bytes.Equal(content, sent) {
				select {
				case changes <- content:
					sent = content
				case <-ctx.Done():
				}
			}
			previous = content
		}
	}()
	return changes
}
