//! The readers, on fixtures of our own as people would mangle them.

use gpurun::internal::node::{Node, file};
use proptest::prelude::*;
use serde_json::json;

use crate::planner::seeded;
use crate::support::*;

pub const TABLE: &str = include_str!("../fixtures/two-sockets.txt");
const XML: &str = include_str!("../fixtures/mixed-vendors.xml");
const TOML: &str = include_str!("../../examples/reference-node.toml");

pub fn read(bytes: impl AsRef<[u8]>) -> Result<Node, String> {
    file::parse(&file::read_text(bytes.as_ref(), file::MAX_BYTES).unwrap().unwrap())
        .map_err(|error| error.to_string())
}

pub fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn expand_tabs(text: &str) -> String {
    each_line(text, |line| {
        line.split('\t').map(|cell| format!("{cell:0$}", (cell.len() / 8 + 1) * 8)).collect()
    })
}

pub fn cpu_lists(node: &Node) -> Vec<Option<String>> {
    node.gpus.iter().map(|gpu| gpu.cpu_list()).collect()
}

#[test]
fn a_table_gives_its_node() {
    let topo = TestEnv::new(0)
        .sh(&format!(
            "gpurun topo --json --topology - < {:?}",
            repo("tests/fixtures/two-sockets.txt")
        ))
        .ok()
        .json();
    assert_eq!(
        (&topo["gpus"][1]["cpus"], &topo["gpus"][1]["numa"]),
        (&json!("8-15,24-31"), &json!(1))
    );
    assert_eq!(
        (&topo["links"], &topo["nics"][2]["name"]),
        (&json!([["X", "NV4"], ["NV4", "X"]]), &json!("mlx5_2"))
    );
    assert_eq!(topo["cores"][1], "1,17");
    assert!(topo["warnings"][0].as_str().unwrap().contains("inferred"));
}

#[test]
fn a_mangled_table_gives_the_same_node() {
    let markdown = |line: &str| {
        if line.contains('\t') {
            format!("| {} |", line.replace("\t\tN/A", "\tN/A").replace('\t', " | "))
        } else {
            line.into()
        }
    };
    let utf16: Vec<u8> =
        format!("\u{feff}{TABLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut forms = vec![utf16];
    forms.extend(
        [
            format!("\u{feff}{}", TABLE.replace('\n', "\r\n")),
            TABLE.replace("\tGPU0", "\t\x1b[4mGPU0").replace("NUMA ID", "NUMA ID\x1b[0m"),
            TABLE.replace("\tGPU0", "\t^[[4mGPU0").replace("NUMA ID", "NUMA ID[0m"),
            expand_tabs(TABLE),
            TABLE.replace('\t', " "),
            TABLE.replace('\t', "\u{a0}\u{a0}"),
            TABLE.replace('\n', "\n\n"),
            TABLE.trim().into(),
            TABLE.replace("GPU0\tGPU1\tNIC0", "GPU0GPU1NIC0"),
            TABLE.replace("7,16", "7, 16").replace("8-15", "8\u{2013}15"),
            format!("Why is GPU0 slower than GPU1?\n```\nme@cpu01:~$ nvidia-smi topo -m\n{TABLE}```\nThanks"),
            format!("{TABLE}\n{TABLE}"),
            each_line(TABLE, |line| format!("# {line}")),
            each_line(TABLE, |line| format!("//{line}")),
            each_line(TABLE, |line| format!("> {line}")),
            each_line(TABLE, |line| format!("2026-01-05 10:00:01 [rank0] cpu01: {line}")),
            each_line(TABLE, markdown).replacen('\n', "\n|---|:-:|\n", 1).replace("| GPU1 | NV4", "| **GPU1** | NV4"),
            json!({"topo": TABLE}).to_string(),
        ]
        .map(String::into_bytes),
    );
    let clean = read(TABLE).unwrap();
    for form in forms {
        assert_eq!(read(&form), Ok(clean.clone()), "{}", String::from_utf8_lossy(&form));
    }
}

/// The text as a Latin-1 editor saves it, so that each letter beyond ASCII is a stray byte.
fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap()).collect()
}

#[test]
fn a_stray_byte_in_a_comment_or_around_a_table_does_no_harm() {
    let named = format!("name = 'café'\n{TOML}");
    let node = read([latin1("# José\n"), named.into_bytes()].concat()).unwrap();
    assert_eq!(node.name.as_deref(), Some("café"));

    let xml = XML.replacen("<object", "<!-- José --><object", 1);
    assert_eq!(read(latin1(&format!("josé$ lstopo\n{xml}olé"))), read(XML));
    for table in [
        format!("¿Por qué es GPU0 más lenta?\n{TABLE}José"),
        each_line(TABLE, |line| format!("5 déc. 10:00 {line}")),
    ] {
        assert_eq!(read(latin1(&table)), read(TABLE), "{table}");
    }
}

#[test]
fn a_stray_byte_in_a_value_is_refused_with_its_line() {
    let cases = [
        ("[[gpu]]\nname = 'café # 1'".into(), 2),
        ("[[gpu]]\nnamé = 'a'".into(), 2),
        ("[[gpu]]\nname = '''\n# é'''".into(), 3),
        (XML.replace("0x00000044", "0x00000044\" note=\"é"), 13),
        (TABLE.replace('\t', "\u{a0}"), 1),
        (TABLE.replacen("GPU0", "GéPU0", 1), 1),
        (TABLE.replace("CPU Affinity", "CPU Affinité"), 1),
        (TABLE.replace("GPU0\t X", "GéPU0\t X"), 2),
        (TABLE.replace("8-15", "8\u{96}15"), 3),
        (TABLE.replace("GPU1\tNV4", "GéPU1\tNV4"), 3),
        (TABLE.replace("\nNIC0", "\nNéIC0"), 4),
        (TABLE.replace("mlx5_2", "mlx5_é"), 12),
    ];
    for (text, line) in cases {
        let error = read(latin1(&text)).unwrap_err();
        assert!(error.starts_with(&format!("line {line}: ")), "{error}\n{text}");
        assert!(error.ends_with("save the file as UTF-8"), "{error}\n{text}");
    }
}

#[test]
fn odd_spaces_are_cleaned_up_in_tables_only() {
    assert_eq!(read(TABLE.replace("NV4", "NV\u{200b}4\u{202f}")), read(TABLE));
    let node = read("[[gpu]]\nname = 'A\u{a0}100'").unwrap();
    assert_eq!(node.gpus[0].name.as_deref(), Some("A\u{a0}100"));
    for (text, message) in [
        ("[[gpu]]\nname\u{a0}= 'a'".into(), "line 2: a non-breaking space (U+00A0)"),
        ("\u{200b}[[gpu]]".into(), "line 1: an invisible character (U+200B)"),
        (XML.replace(" cpuset=\"0x00000044", "\u{a0}cpuset=\"0x00000044"), "line 13: a non-br"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn every_format_takes_any_line_end_and_a_byte_order_mark() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<u8>>();
    for text in [TABLE, XML, TOML] {
        for end in ["\r\n", "\r\r\n", "\r"] {
            let marked = format!("\u{feff}{}", text.replace('\n', end));
            assert_eq!(read(&marked), read(text));
            assert_eq!(read(utf16(&marked)), read(text));
        }
        assert!(read(utf16(text)).unwrap_err().contains("UTF-16 without a byte order mark"));
    }
}

#[test]
fn a_configuration_file_is_decoded_as_a_node_file_is() {
    let env = TestEnv::new(0);
    let plan = |config: Vec<u8>| {
        env.write("c.toml", config);
        env.sh("gpurun plan -n 1 --config c.toml")
    };
    env.write("café\u{a0}1.toml", TOML);
    plan([latin1("# José\n"), "topology = 'café\u{a0}1.toml'".into()].concat()).ok();
    plan(latin1("\ntopology = 'café'")).refuses(2, &["c.toml: line 2", "save the file as UTF-8"]);
    plan("verbose =\u{a0}true".into()).refuses(2, &["c.toml: line 1", "non-breaking space"]);
    plan("verbose = true".bytes().flat_map(|byte| [byte, 0]).collect()).refuses(2, &["UTF-16"]);
}

#[test]
fn blank_and_unknown_cells_shift_no_column() {
    let blank = TABLE.replace("8-15,24-31", "");
    for form in [blank.clone(), expand_tabs(&blank), TABLE.replace("8-15,24-31", "N/A")] {
        let node = read(&form).unwrap();
        assert_eq!(
            (cpu_lists(&node), node.gpus[1].numa),
            (vec![Some("0-7,16-23".into()), None], Some(1)),
            "{form}"
        );
    }
    assert!(
        read(blank.replace('\t', " ").replace("  ", " "))
            .unwrap_err()
            .starts_with("line 3: the row of GPU1: a cell is blank")
    );
}

#[test]
fn old_and_odd_tables() {
    let old =
        read("GPU0 GPU1 mlx4_0 CPU Affinity\nGPU0 X SOC PHB 1-1\nGPU1 SOC X SOC 0,2,4,6,8,10\n")
            .unwrap();
    assert_eq!(cpu_lists(&old), [Some("1-1".into()), Some("0,2,4,6,8,10".into())]);
    assert!(old.warnings[0].contains("cut short") && old.nics[0].name == "mlx4_0");
    assert_eq!(cpu_lists(&read("GPU0 GPU1\nGPU0 X PIX\nGPU1 PIX X").unwrap()), [None, None]);
    let moved = read("| CPU Affinity | NUMA Affinity | | GPU0 |\n| 4-7 | 3 | GPU0 | X |").unwrap();
    assert_eq!((cpu_lists(&moved), moved.gpus[0].numa), (vec![Some("4-7".into())], Some(3)));
    for (cell, numa) in
        [("1,13-19 12", Some(1)), ("0-1 N/A", None), ("0,2 N/A", None), ("0-1 1", Some(0))]
    {
        let node = read(format!("GPU0 CPU Affinity NUMA Affinity GPU NUMA ID\nGPU0 X 0-71 {cell}"))
            .unwrap();
        assert_eq!(node.gpus[0].numa, numa, "{cell}");
    }
}

#[test]
fn what_is_cut_off_or_ambiguous_is_refused_with_its_line() {
    let cut = |text: &str, before: &str| text[..text.find(before).unwrap()].to_owned();
    let many = |line: &str| line.repeat(257);
    let cases = [
        (String::new(), "it is empty"),
        ("\nhello".into(), "line 2: 'hello'"),
        (cut(TABLE, "GPU1\tNV4"), "line 2: the table is cut off"),
        (cut(TABLE, "SYS\tNODE"), "line 3: the row of GPU1"),
        (cut(TABLE, "-31"), "line 3: the row of GPU1"),
        (TABLE.split_once('\n').unwrap().1.into(), "line 1: the header"),
        (TABLE.replacen("\tNIC2", "", 1), "line 2: the row of GPU0: it has more"),
        (TABLE.replacen("NV4", "OK", 1), "line 2: the row of GPU0: 'OK' is not a link"),
        (TABLE.replacen("NV4", "NV2", 1), "line 3: GPU1 reaches GPU0 by NV4"),
        (TABLE.replace("0-7", "7-0"), "line 2: CPU Affinity: '7-0,16-23'"),
        (TABLE.replace("24-31", "24-9000"), "limit of 8192 CPUs"),
        (format!("{TABLE}{}", TABLE.replace("NV4", "SYS")), "line 13: a second, different table"),
        (cut(XML, "pci_busid=\"0000:21"), "cut off"),
        (cut(XML, "</topology>"), "ends before </topology>"),
        (XML.replace("0x00000044", "0x00000011"), "line 13: CPU 0 is in two cores"),
        (XML.replace("0x00000044", "0xzz"), "line 13: '0xzz'"),
        (XML.replace("300000 0 <", "<"), "not a square"),
        (format!("<topology>{}", "<object>".repeat(100_000)), "nests more than"),
        (
            TOML.replace("free = \"27G\"", "fre = \"27G\""),
            "line 11: fre = \"27G\": unknown field `fre`",
        ),
        (TOML.replace("\"11G\"", "\"11\""), "line 6: free = \"11\": '11' is not a size"),
        (TOML.replace("20-39", "20-"), "line 9: '20-'"),
        (TOML.replace("numa = 0", "numa = '0'"), "expected a whole number without quotes"),
        (format!("```toml\n{TOML}```"), "line 1: ``` is Markdown"),
        ("format = 2\nnovelty = 1".into(), "line 1: format 2"),
        (many("[[gpu]]\n"), "line 257: more than the limit of 256 GPUs"),
    ];
    for (text, message) in cases {
        let error = read(&text).unwrap_err();
        assert!(error.contains(message), "{error:?} lacks {message:?}");
    }
    TestEnv::new(0).sh("gpurun topo --topology /dev/zero").refuses(2, &["/dev/zero", "16 MiB"]);
}

#[test]
fn xml_of_every_version_gives_its_gpus_by_class_and_vendor() {
    let node = read(XML).unwrap();
    let addresses: Vec<String> = node.gpus.iter().map(|gpu| gpu.pci.unwrap().to_string()).collect();
    assert_eq!(addresses, ["0000:12:00.0", "0000:21:00.0", "0000:81:00.0", "0000:c1:00.0"]);
    assert_eq!(node.gpus.iter().map(|gpu| gpu.numa).collect::<Vec<_>>(), [0, 0, 1, 1].map(Some));
    assert_eq!(cpu_lists(&node)[3].as_deref(), Some("1,3,5,7"));
    let devices = node.devices();
    let row: Vec<String> = devices
        .iter()
        .map(|&other| node.links.get(devices[0], other).unwrap().to_string())
        .collect();
    assert_eq!(row, ["X", "PHB", "NV12", "SYS", "PIX", "SYS"]);

    let first = XML
        .replace(" version=\"2.0\"", "")
        .replace("Package", "Socket")
        .replace("L3Cache", "Cache");
    let third = XML
        .replace("\"2.0\"", "\"3.0\"")
        .replace("osdev_type=\"3\"", "osdev_type=\"48\"")
        .replace("osdev_type=\"1\"", "osdev_type=\"12\"");
    for form in [first, third, format!("$ lstopo -.xml\r\n{XML}$ ")] {
        assert_eq!(read(form), Ok(node.clone()));
    }
}

#[test]
fn a_saved_node_states_each_vendor_except_nvidia() {
    let vendors = |text: &str| -> Vec<String> {
        read(text).unwrap().gpus.iter().map(|gpu| format!("{:?}", gpu.vendor)).collect()
    };
    assert_eq!(vendors(XML), ["Nvidia", "Intel", "Nvidia", "Amd"]);
    assert_eq!([vendors(TABLE), vendors(TOML)], [["Nvidia"; 2]; 2]);
    assert_eq!(vendors("[[gpu]]\nvendor = 'nvidia'"), ["Nvidia"]);

    let saved = file::to_toml(&read(XML).unwrap()).unwrap();
    let stated: Vec<&str> = saved.lines().filter(|line| line.starts_with("vendor")).collect();
    assert_eq!(stated, ["vendor = \"intel\"", "vendor = \"amd\""]);
    assert_eq!(vendors(&saved), vendors(XML));
}

#[test]
fn lstopos_file_of_this_machine_has_the_live_cores() {
    let env = TestEnv::new(0);
    let saved = env.sh("lstopo-no-graphics --disallowed --allow all --of xml - | gpurun topo --json --topology -").ok().json();
    assert_eq!(saved["cores"], env.sh("gpurun topo --json").json()["cores"]);
}

#[test]
fn a_saved_node_reads_back_the_same() {
    for text in [TABLE, XML, TOML, &TABLE.replace("0-7,", "0-6,7-7,")] {
        let node = read(text).unwrap();
        assert_eq!(read(file::to_toml(&node).unwrap()), Ok(node));
    }
}

#[test]
fn gres_conf_numbers_cores_as_slurm_does() {
    let output = TestEnv::new(0)
        .sh(&format!(
            "gpurun topo --gres-conf --topology {:?}",
            repo("tests/fixtures/mixed-vendors.xml")
        ))
        .ok();
    let lines: Vec<&str> = output.stdout.lines().collect();
    assert_eq!(
        lines[0],
        "NodeName=n1 Name=gpu Type=card__b_____co_ File=/dev/nvidia0 Cores=0-1 Links=-1,12"
    );
    assert!(lines.len() == 2 && lines[1].contains("File=/dev/nvidia1 Cores=2-3"), "{output}");
}

#[test]
fn names_stay_text_in_the_picture() {
    let env = TestEnv::new(0);
    env.sh(&format!(
        "gpurun plan -n 4 --svg plan.svg --topology {:?}",
        repo("tests/fixtures/mixed-vendors.xml")
    ))
    .ok();
    let texts = env.sh("python3 -c 'import xml.etree.ElementTree as E; print(*(e.text for e in E.parse(\"plan.svg\").iter()), sep=\"\\n\")'");
    texts.ok().prints(&[
        "\nCard <b> & \"co\"\n",
        "\nGPU 3\n",
        "\nSocket 1, NUMA node 1, CPUs 1,3,5,7\n",
        "CPUs 0,4: rank 0",
    ]);
}

#[test]
fn a_plan_of_288_ranks_fits_a_screen() {
    let env = TestEnv::new(0);
    env.write(
        "big.toml",
        (0..4)
            .map(|i| format!("[[gpu]]\ncpus = '{}-{}'\n", 72 * i, 72 * i + 71))
            .collect::<String>(),
    );
    let output = env
        .sh("gpurun plan -n 288 --topology big.toml")
        .silent()
        .prints(&["216-287  3    216-287"]);
    assert!(
        output.lines().len() <= 24 && output.lines().iter().all(|line| line.len() <= 80),
        "{output}"
    );
    env.sh("gpurun plan -n 1 --topology node.toml")
        .prints(&["passed over: less free memory", "chosen: the most free memory"]);
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn no_damage_makes_a_reader_or_the_planner_panic(
        sample in 0..4usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..12usize, "[0-9 \t\n|,<>/\"=é-]{0,3}|GPU1|X|4294967295"), 1..4),
    ) {
        let mut bytes = [TABLE, XML, TOML, &file::to_toml(&read(XML).unwrap()).unwrap()][sample].as_bytes().to_vec();
        for (place, removed, inserted) in edits {
            let start = place.index(bytes.len());
            bytes.splice(start..(start + removed).min(bytes.len()), inserted.bytes());
        }
        match read(bytes) {
            Err(message) => prop_assert!(message.starts_with("line "), "{message}"),
            Ok(node) => {
                let planned = crate::planner::dealt(&node, 3, |job| job.policy.cpu_fallback = true);
                prop_assert_eq!(planned.assignments.len(), 3);
            }
        }
    }
}

#[test]
fn a_replacement_character_in_a_valid_file_is_text_and_curly_quotes_are_named() {
    let env = TestEnv::new(1);
    env.write("valid.toml", "set = [\"D=\u{fffd}\"]\n");
    assert_eq!(env.sh("gpurun --config valid.toml printenv D").silent().stdout, "\u{fffd}\n");
    env.write("curly.toml", "\nset = [\u{201c}D=1\u{201d}]\n");
    env.sh("gpurun --config curly.toml true").refuses(2, &["line 2", "quotation mark"]);
}

#[test]
fn an_oversized_file_is_refused_where_it_passes_a_named_limit() {
    let in_xml =
        |inside: String| format!("<topology><object cpuset='0x1'>{inside}</object></topology>");
    let matrix = |rows: usize| {
        format!(
            "<distances2 name='NVLinkBandwidth'><indexes>{}</indexes></distances2>",
            "1 ".repeat(rows)
        )
    };
    let keys: String = (0..340_000).map(|i| format!("k{i}=1\n")).collect();
    for (text, message) in [
        ("[[gpu]]\n".repeat(100_000), "line 257: more than the limit of 256 GPUs"),
        (
            "[[ 'nic' ]]\n".repeat(100_000).replacen('\'', "", 2),
            "line 257: more than the limit of 256 NICs",
        ),
        ("[[cpu]]\n".repeat(100_000), "line 8193: more [[cpu]] tables than the limit of 8192"),
        (format!("gpu = [{}]", "{},".repeat(300)), "line 1: more than the limit of 256 GPUs"),
        (
            format!("gpu = [{}]", "{},".repeat(100_000)),
            "line 1: more than the limit of 32768 tables",
        ),
        (format!("format = 1\n{}", "a.b.c = 1\n".repeat(20_000)), "limit of 32768 tables"),
        (
            format!("[[gpu]]\nlinks = [{}]", "'',".repeat(500_000)),
            "line 2: more than the limit of 1000000",
        ),
        (format!("[[gpu]]\n{keys}"), "limit of 1000000 keys"),
        (
            format!("[[gpu]]\nname = '{}'", "x".repeat(70_000)),
            "line 2: a value is longer than the limit",
        ),
        (in_xml("<object/>".repeat(100_001)), "limit of 100000 objects"),
        (in_xml(format!("<a {}/>", "b='' ".repeat(750_000))), "limit of 750000 attributes"),
        (in_xml(format!("<info value='{}'/>", "x".repeat(70_000))), "limit of 48 KiB"),
        (in_xml(matrix(1025)), "limit of 1024 rows"),
        (
            format!("GPU0 X {}\n", "1 ".repeat(1000)).repeat(500),
            "400000 words; keep only the table",
        ),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.contains(message), "{error:.200?} lacks {message:?}");
    }
}

#[test]
fn comments_and_logs_count_only_towards_the_size() {
    let comments = "\n  # [[gpu]]\n".repeat(300_000);
    assert_eq!(read(format!("{comments}{TOML}{comments}")), read(TOML));
    let error = read(format!("{comments}[[gpu]]\nfre = 1")).unwrap_err();
    assert!(error.starts_with("line 600002: fre = 1"), "{error}");
    let log = "step 5 of the run on 8 GPUs took 1 s\n".repeat(100_000);
    assert_eq!(read(format!("{log}{TABLE}{log}")), read(TABLE));
}

#[test]
fn the_largest_node_is_saved_and_read_back() {
    let links = |own: usize| {
        let label = |other| if other == own { "'X'" } else { "'SYS'" };
        (0..512).map(label).collect::<Vec<_>>().join(",")
    };
    let cpu = |i| format!("[[cpu]]\nsocket = 0\nnuma = 0\nl3 = {i}\ncores = ['{i}']\n");
    let process = "[[gpu.process]]\npid = 1\nused_mib = 1\n".repeat(48);
    let gpu = |i| format!("[[gpu]]\nlinks = [{}]\n{process}", links(i));
    let nic = |i: usize| format!("[[nic]]\nname = 'mlx5_{i}'\nlinks = [{}]\n", links(256 + i));
    let tables = (0..8192).map(cpu).chain((0..256).map(gpu)).chain((0..256).map(nic));
    let node = read(tables.collect::<String>()).unwrap();
    assert_eq!((node.cores.len(), node.gpus.len(), node.nics.len()), (8192, 256, 256));
    assert!(read(file::to_toml(&node).unwrap()) == Ok(node));
}
