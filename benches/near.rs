//! Runs `near.sh` on the emulated node of 2 x 20 cores.

#[path = "../tests/it/support/mod.rs"]
#[allow(unused)]
mod support;

fn main() {
    let env = support::guest_env();
    let status = env.command(&support::in_guest("benches/near.sh", 3000)).status().unwrap();
    assert!(status.success(), "{status}");
}
