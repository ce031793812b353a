//! Kills random processes at random instants, and checks that each wake gives one turn. The seed fixes
//! the choices and the delays, but not how the kernel schedules. Run it with `tests/campaign`.

mod campaign;
mod triggers;

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use codex_wake_tests::{Lab, Reply, Request, ScriptedCodex, ScriptedGateway, ThreadId};
use fastrand::Rng;

use campaign::Campaign;
use triggers::{Addressee, Triggers};

/// Between two checks, each of which waits for all to arrive.
const KILLS_A_BATCH: usize = 250;

fn main() -> ExitCode {
    let has_systemd = env::args().nth(1).as_deref() == Some("--systemd");
    let numbers: Result<Vec<usize>, _> =
        env::args().skip(1 + usize::from(has_systemd)).map(|it| it.parse()).collect();
    let Ok(&[scripted_kills, real_kills, seed]) = numbers.as_deref() else {
        eprintln!("usage: lab-campaign [--systemd] SCRIPTED_KILLS REAL_KILLS SEED");
        return ExitCode::from(2);
    };
    let run = |lab: &Lab| {
        let (triggers, mut rng) = (Triggers::new(lab), Rng::with_seed(seed as u64));
        with_scripted_peers(lab, &triggers, rng.fork(), scripted_kills);
        with_real_codex(lab, &triggers, rng, real_kills);
    };
    if has_systemd { Lab::main_under_systemd(run) } else { Lab::main(run) }
}

fn with_scripted_peers(lab: &Lab, triggers: &Triggers, rng: Rng, kills: usize) {
    let (codex, gateway) = (ScriptedCodex::start(lab), ScriptedGateway::start(None));
    let turns = || [codex.turns(), gateway.turns()].concat();
    let mut campaign = Campaign::new(lab, triggers, rng, &turns);
    while campaign.kills() < kills {
        let threads = Vec::from_iter((0..8).map(|_| codex.new_thread(&lab.repo())));
        let mut addressees = triggers.enroll(&threads);
        addressees.extend([(); 2].map(|()| Addressee::Session(gateway.flag())));
        let until = kills.min(campaign.kills() + KILLS_A_BATCH);
        campaign.batch(&addressees, Duration::from_millis(25), until);
    }
    campaign.report("scripted peers");
}

/// First with no shared daemon, for pastes, queues and headless turns. Then with one.
fn with_real_codex(lab: &Lab, triggers: &Triggers, rng: Rng, kills: usize) {
    let turns = || {
        let opening = lab.model().requests().into_iter().filter(Request::is_wake);
        opening.filter_map(|it| Some(it.wake_id()?.to_owned())).collect()
    };
    let mut campaign = Campaign::new(lab, triggers, rng, &turns);
    let [closed] = lab.codex().closed_threads();
    let tui = lab.embedded_tui();
    let in_pane = tui.ask(&Reply::Say("hello".into()));
    let mut batch = |threads: &[ThreadId], until| {
        campaign.batch(&triggers.enroll(threads), Duration::from_millis(400), until);
    };
    batch(&[closed.id, in_pane.id], kills / 2);
    batch(&[(); 2].map(|()| lab.codex().new_thread().id), kills);
    campaign.report("real Codex");
}
