use crate::{SUPERVISOR, assert_has, under_systemd, wait_until_ready};

#[test]
#[ignore = "needs root and cgroup2"]
fn a_request_is_answered_under_the_unit_across_its_restart() {
    under_systemd(|lab| {
        assert_has(&lab.sh("codex-wake setup"), "hardening: full\n");
        lab.codex().trust_hooks();
        let threads = [(); 2].map(|()| lab.codex().new_thread());
        lab.open_bus(&threads.each_ref().map(|it| it.id.as_str()));
        lab.exchange_mail(
            threads.each_ref(),
            |it, tool, arguments| it.call_tool(tool, arguments),
            |reply| {
                lab.sh(&format!("systemctl --user stop {SUPERVISOR}"));
                reply();
                lab.sh(&format!("systemctl --user start {SUPERVISOR}"));
                wait_until_ready(lab);
            },
        );
        assert_has(&lab.sh("codex-wake product-readiness"), "mail_status=ready");
        let roles = lab.sh("codex-wake sandbox status");
        assert_has(&roles, "notifier");
    });
}
