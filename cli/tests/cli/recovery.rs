//! Any process of the daemon can die or hang, and nothing is lost.

use nix::sys::signal::Signal;

use crate::support::{Process, World, wait_until};

/// One wake for each observer.
pub struct Wakes {
    pub files: String,
    pub poll: String,
    pub proc: String,
    job: Process,
}

impl Wakes {
    pub fn arm(world: &World) -> Self {
        // A folder that can be entered but not read cannot be watched, so it is polled.
        world.ok("mkdir -m 300 unreadable");
        let job = world.spawn("exec sleep 600");
        let proc = world.arm(&format!("pid {}", job.pid));
        let wakes = Self {
            files: world.arm("file done"),
            poll: world.arm("file unreadable/done"),
            proc,
            job,
        };
        world.settle();
        wakes
    }

    pub fn meet(&self, world: &World) {
        world.ok("touch done unreadable/done; chmod 700 unreadable");
        self.job.kill();
    }

    #[track_caller]
    pub fn wait_fired(&self, world: &World) {
        for id in [&self.files, &self.poll, &self.proc] {
            world.wait_fired(id);
        }
    }
}

#[test]
fn a_killed_process_is_replaced_and_misses_nothing() {
    for role in ["files", "poll", "proc", "broker"] {
        let world = World::new();
        let daemon = world.daemon();
        let wakes = Wakes::arm(&world);
        let victim = daemon.role(role);
        victim.freeze();
        wakes.meet(&world);
        victim.kill();
        wakes.wait_fired(&world);
    }
}

#[test]
fn local_wakes_do_not_need_the_network_launcher() {
    let world = World::new();
    let daemon = world.daemon();
    daemon.role("launcher").kill();
    daemon.role("broker").kill();
    daemon.wait_ready(2);
    world.settle();
    daemon.stop();
}

#[test]
fn hung_workers_delay_no_timer_and_are_replaced() {
    let world = World::new();
    let daemon = world.daemon();
    let wakes = Wakes::arm(&world);
    let hung = ["files", "poll", "proc"].map(|role| daemon.role(role));
    hung.iter().for_each(Process::freeze);
    // An idle worker is never pinged, so it takes a message to find that one hangs.
    for id in [&wakes.files, &wakes.poll, &wakes.proc] {
        let mut twin = world.show(id);
        twin["id"] = format!("{id}_twin").into();
        world.write(format!(".codex/wake/pending/{id}_twin.json"), twin.to_string());
    }
    world.wait_fired(&world.arm("after 1ms"));
    wait_until("all three are replaced", || hung.iter().all(Process::has_ended));
    wakes.meet(&world);
    wakes.wait_fired(&world);
}

#[test]
fn a_stopped_broker_catches_up() {
    let world = World::new();
    let daemon = world.daemon();
    let wakes = Wakes::arm(&world);
    let broker = daemon.role("broker");
    broker.freeze();
    let timer = world.arm("after 1ms");
    wakes.meet(&world);
    broker.signal(Signal::SIGCONT);
    wakes.wait_fired(&world);
    world.wait_fired(&timer);
}

#[test]
fn the_whole_tree_ends_with_the_keeper() {
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGKILL] {
        let world = World::new();
        let mut daemon = world.daemon();
        let wakes = Wakes::arm(&world);
        let tree = ["launcher", "broker", "files", "poll", "proc"].map(|role| daemon.role(role));
        daemon.role("files").freeze();
        daemon.keeper.signal(signal);
        assert_eq!(daemon.keeper.reap().success(), signal != Signal::SIGKILL);
        wait_until("the tree has ended", || tree.iter().all(Process::has_ended));

        wakes.meet(&world);
        let _next = world.daemon();
        wakes.wait_fired(&world);
    }
}
