// Standin takes the place of csi-attacher or csi-resizer, whichever it is named, where the real
// program is not at hand. It does what the cluster's tests need, under the chart's roles. It has no
// leader election, back-off, Events, Secrets or VolumeAttributesClasses.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

const pollInterval = 2 * time.Second

type sidecar struct {
	kube   kubernetes.Interface
	driver csi.ControllerClient
}

func main() { log.Fatal(run(filepath.Base(os.Args[0]))) }

func run(name string) error {
	address := pflag.String("csi-address", "", "The driver's socket.")
	kubeconfig := pflag.String("kubeconfig", "", "Without it, the pod's account is used.")
	timeout := pflag.Duration("timeout", time.Minute, "The limit of one reconcile.")
	pflag.CommandLine.ParseErrorsAllowlist.UnknownFlags = true
	pflag.Parse()

	rest, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	conn, err := grpc.NewClient("unix://"+*address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	s := sidecar{kube: kubernetes.NewForConfigOrDie(rest), driver: csi.NewControllerClient(conn)}
	reconcile := map[string]func(context.Context) error{"csi-attacher": s.attachAll, "csi-resizer": s.resizeAll}[name]
	if reconcile == nil {
		return fmt.Errorf("this program is named %s: name it csi-attacher or csi-resizer", name)
	}
	log.Printf("This is a STAND-IN for %s, for tests only", name)
	for ; ; time.Sleep(pollInterval) {
		ctx, cancel := context.WithTimeout(context.Background(), *timeout)
		if err := reconcile(ctx); err != nil {
			log.Print(err)
		}
		cancel()
	}
}

// mergePatch sets one top-level field. The roles allow patches but no updates.
func mergePatch[T any](field string, value T) []byte {
	patch, err := json.Marshal(map[string]T{field: value})
	if err != nil {
		panic(err) // Kubernetes' types always encode.
	}
	return patch
}
