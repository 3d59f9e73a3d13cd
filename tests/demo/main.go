// Command demo shows Moorline's main job, step by step, on a fake cloud and a real Kubernetes
// control plane. Everything listens on loopback and is removed at the end.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/controlplane"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/loopdisk"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

const interruptedStatus = 130

func main() {
	keep := flag.Bool("keep", false, "leave everything running until Ctrl-C")
	provisioner := flag.Bool("provisioner", false, "bind a claim through the real csi-provisioner")
	flag.Parse()

	// A closed pipe, as with `make demo | head`, must not cut the clean-up short either.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP,
		syscall.SIGPIPE)
	n := newNarrator(ctx)
	d := &demo{narrator: n, provisioner: *provisioner}
	finished := n.run(func() {
		d.show()
		if *keep {
			d.keepRunning()
		}
	})
	stop()
	switch {
	case n.Failed():
		os.Exit(1)
	case !finished:
		os.Exit(interruptedStatus)
	}
}

type demo struct {
	*narrator
	// provisioner is an option because csi-provisioner takes minutes to compile.
	provisioner bool

	env     *framework.Framework
	servers []nova.Server
	// disks is nil where loop devices cannot be used.
	disks *loopdisk.Pool
}

func (d *demo) show() {
	d.step("Getting the programs")
	d.getPrograms(toolbox.Find, toolbox.Etcd, toolbox.KubeAPIServer)
	d.getPrograms(toolbox.Build, toolbox.ControllerManager)
	d.startCloudAndCluster()
	d.initialiseNodes()
	web := d.exposeService()
	d.addPortUnderTraffic(web)
	d.step("Getting the programs for volumes")
	d.getPrograms(toolbox.Build, toolbox.CinderPlugin)
	makeVolume := d.createVolume
	if d.provisioner {
		d.getPrograms(toolbox.Find, toolbox.KubeControllerManager, toolbox.CSIProvisioner)
		makeVolume = d.bindClaim
	}
	controller := d.env.StartCSIController(framework.Launch{})
	d.moveVolume(controller, makeVolume(controller))
}

func (d *demo) getPrograms(get func(context.Context, string) (string, error), names ...string) {
	d.stopProgress() // The toolbox reports its own.
	for _, name := range names {
		path, err := get(d.ctx, name)
		d.check(err)
		d.say("%s", path)
	}
}

func (d *demo) startCloudAndCluster() {
	d.step("Starting the fake cloud, etcd and kube-apiserver")
	options := fakecloud.Options{
		Forward: true,
		Delays: fakecloud.Delays{
			LoadBalancerBuild: 2 * time.Second, LoadBalancerChange: 300 * time.Millisecond, Volume: time.Second,
		},
	}
	if loopdisk.Available() == nil {
		d.disks, options.Disks = framework.NewLoopDisks(d)
	}
	d.env = framework.New(d, framework.NewCluster(d, framework.Manifests), framework.NewFakeCloud(d, options))
	d.say("Keystone is at %s and Kubernetes at %s", d.env.Login.AuthURL, d.env.Config.Host)
}

func (d *demo) initialiseNodes() {
	d.step("Three nodes join")
	d.servers = d.env.AddNodes(3)
	d.say("each has the taint %s and no address", controlplane.UninitializedTaint)
	d.env.StartManager(framework.Launch{})
	for _, node := range d.env.AwaitNodes() {
		d.say("%s  %s  %s  %s  taints: %d", node.Name, node.Status.Addresses[0].Address,
			node.Labels["topology.kubernetes.io/zone"], node.Spec.ProviderID, len(node.Spec.Taints))
	}
}

func (d *demo) keepRunning() {
	d.stopProgress()
	fmt.Printf("\nEverything is still running. In another terminal:\n\n"+
		"    export KUBECONFIG=%s\n    kubectl --namespace %s get nodes,services,pvc\n\n"+
		"The programs' logs are in %s. Ctrl-C stops them and cleans up.\n", d.env.Kubeconfig,
		d.env.Namespace, d.env.Dir)
	<-d.ctx.Done()
}
