// Command fetch prints the path of each third-party program named, fetching it if need be.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/moorline/moorline/tests/framework/toolbox"
)

func main() {
	for _, name := range os.Args[1:] {
		path, err := toolbox.Find(context.Background(), name)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
