//! Container runtimes that pass a placement on only where their command line says so.

use crate::gpu::mask;
use crate::gpu::nvidia::mps::PIPE_VARIABLE;
use crate::node::Vendor;
use crate::programs::Mentions;

struct ContainerRuntime {
    /// The names of its command.
    commands: &'static [&'static str],
    /// The word with which that starts a container that has none of our variables.
    trigger: &'static str,
    /// The options that give the container the rank's place on NVIDIA's GPUs.
    advice: &'static str,
}

const RUNTIMES: [ContainerRuntime; 4] = [
    ContainerRuntime {
        commands: &["docker"],
        trigger: "run",
        advice: "--gpus '\"device={gpurun:gpu_uuid}\"' --cpuset-cpus {gpurun:cpus}",
    },
    ContainerRuntime {
        commands: &["podman", "podman-hpc"],
        trigger: "run",
        advice: "--device nvidia.com/gpu={gpurun:gpu_uuid}",
    },
    ContainerRuntime {
        commands: &["enroot"],
        trigger: "start",
        advice: "--env CUDA_VISIBLE_DEVICES={gpurun:gpu_uuid}",
    },
    ContainerRuntime {
        commands: &["bwrap"],
        trigger: "--clearenv",
        advice: "--setenv CUDA_VISIBLE_DEVICES {gpurun:gpu_uuid}",
    },
];

/// Words that show that the user hands the rank's GPU on.
const HANDED_ON: [&str; 7] =
    ["{gpurun:gpu", "GPURUN_GPU", "--env-host", "CUDA_*", mask::CUDA, mask::ROCR, mask::ZE];

/// For AMD and Intel the container gets every device file, and the rank's mask by name.
#[cold]
fn advice_for(runtime: &ContainerRuntime, vendor: Vendor) -> String {
    let (devices, variables) = match vendor {
        Vendor::Nvidia => return runtime.advice.into(),
        Vendor::Amd => ("--device /dev/kfd --device /dev/dri ", &[mask::ROCR][..]),
        Vendor::Intel => ("--device /dev/dri ", &[mask::ZE, mask::ZE_HIERARCHY][..]),
    };
    let names = variables.iter().map(|name| format!("--env {name}")).collect::<Vec<_>>().join(" ");
    match runtime.commands[0] {
        "docker" => format!("{devices}{names} --cpuset-cpus {{gpurun:cpus}}"),
        "podman" => format!("{devices}{names}"),
        "enroot" => names,
        _ => format!("--setenv {} {{gpurun:mask}}", variables[0]),
    }
}

/// A warning if the command starts a container that will not know the rank's GPU, or its MPS daemon.
pub fn about_lost_placement(
    command: &Mentions,
    vendor: impl Fn() -> Vendor,
    with_mps: bool,
) -> Option<String> {
    let (name, runtime) = RUNTIMES.iter().find_map(|runtime| {
        let mut from_command = command.names().skip_while(|name| !runtime.commands.contains(name));
        let name = from_command.next()?;
        from_command.any(|word| word == runtime.trigger).then_some((name, runtime))
    })?;
    let has_sign = |sign: &str| command.words().any(|word| word.contains(sign));
    let trigger = runtime.trigger;
    if !HANDED_ON.into_iter().any(has_sign) {
        let advice = advice_for(runtime, vendor());
        return Some(format!(
            "{name} {trigger} does not pass the rank's GPU on to the container; add {advice} after {trigger}"
        ));
    }
    let loses_mps = with_mps && !has_sign(PIPE_VARIABLE) && !has_sign("--env-host");
    loses_mps.then(|| {
        format!("{name} {trigger} keeps the container from MPS; pass {PIPE_VARIABLE} and /dev/shm on to it")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::Env;

    fn warning(line: &str) -> Option<String> {
        let words: Vec<_> = line.split(' ').map(Into::into).collect();
        about_lost_placement(
            &Mentions::of(&Env::default(), "/absent".as_ref(), &words),
            || if line.contains("--amd") { Vendor::Amd } else { Vendor::Nvidia },
            line.contains("--mps"),
        )
    }

    #[test]
    fn each_runtime_is_warned_of_until_its_advice_is_followed() {
        for ContainerRuntime { commands, trigger, advice } in RUNTIMES {
            let start = format!("time /usr/bin/{} {trigger}", commands[0]);
            assert!(warning(&format!("{start} image")).is_some_and(|text| text.contains(advice)));
            assert_eq!(warning(&format!("{start} {advice} image")), None);
        }
        let for_amd = "--device /dev/kfd --device /dev/dri --env ROCR_VISIBLE_DEVICES";
        assert!(warning("podman run image --amd").is_some_and(|text| text.contains(for_amd)));
        assert_eq!(warning(&format!("podman run {for_amd} image --amd")), None);
        let with_mps = warning("docker run --gpus {gpurun:gpu} image --mps");
        assert!(with_mps.is_some_and(|text| text.contains(PIPE_VARIABLE)));
        assert_eq!(warning("bwrap --bind / / ./solver"), None);
        assert_eq!(warning("./solver run docker"), None);
    }
}
