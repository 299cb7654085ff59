//! The runtime image's fonts, with no network.

use crate::harness::*;

/// Each family with its lightest and heaviest weight, and whether it has italics.
const FAMILIES: [(&str, usize, usize, bool); 41] = [
    ("Inter", 100, 900, true),
    ("Montserrat", 100, 900, true),
    ("Poppins", 100, 900, true),
    ("DM Sans", 100, 900, true),
    ("Space Grotesk", 300, 700, false),
    ("Chakra Petch", 300, 700, true),
    ("Bebas Neue", 400, 400, false),
    ("Anton", 400, 400, false),
    ("Playfair Display", 400, 900, true),
    ("DM Serif Display", 400, 400, true),
    ("JetBrains Mono", 100, 800, true),
    ("Roboto", 100, 900, true),
    ("Open Sans", 300, 800, true),
    ("Oswald", 200, 700, false),
    ("Raleway", 100, 900, true),
    ("Source Sans 3", 200, 900, true),
    ("Nunito", 200, 900, true),
    ("Work Sans", 100, 900, true),
    ("Rubik", 300, 900, true),
    ("Barlow", 100, 900, true),
    ("Barlow Condensed", 100, 900, true),
    ("Archivo", 100, 900, true),
    ("Manrope", 200, 800, false),
    ("Outfit", 100, 900, false),
    ("Plus Jakarta Sans", 200, 800, true),
    ("IBM Plex Sans", 100, 700, true),
    ("Lora", 400, 700, true),
    ("Libre Baskerville", 400, 700, true),
    ("Cormorant Garamond", 300, 700, true),
    ("EB Garamond", 400, 800, true),
    ("IBM Plex Mono", 100, 700, true),
    ("Fira Code", 300, 700, false),
    ("Roboto Mono", 100, 700, true),
    ("Space Mono", 400, 700, true),
    ("Abril Fatface", 400, 400, false),
    ("Lobster", 400, 400, false),
    ("Pacifico", 400, 400, false),
    ("Caveat", 400, 700, false),
    ("Dancing Script", 400, 700, false),
    ("Archivo Black", 400, 400, false),
    ("Alfa Slab One", 400, 400, false),
];
const WIDTH: usize = 220;
const HEIGHT: usize = 56;
/// The columns after those of the nine weights.
const ITALIC: usize = 9;
const ACCENTED: usize = 10;

/// Draws a grid, in which each cell is a CSS `font` and a text. The browser may not fake a style.
fn draw(sandbox: &Sandbox, imports: &str, rows: &[Vec<(String, &str)>]) -> Picture {
    let source = format!(
        "{imports}
        const rows = {};
        const Main = () => rows.flatMap((cells, row) => cells.map(([font, text], column) => (
          <div style={{{{position: 'absolute', left: column * {WIDTH}, top: row * {HEIGHT}, width: {WIDTH}, height: {HEIGHT},
            font, fontSynthesis: 'none', background: 'white', overflow: 'hidden', whiteSpace: 'nowrap'}}}}>{{text}}</div>
        )));",
        json!(rows)
    );
    sandbox.write_scene(rows[0].len() * WIDTH, rows.len() * HEIGHT, &source);
    sandbox.still()
}

#[test]
fn generic_families_fit_their_names_and_other_scripts_have_letters() {
    let daemon = remotion_daemon(&[]);
    let generic = [
        ("sans-serif", "'Liberation Sans'"),
        ("system-ui", "'Liberation Sans'"),
        ("serif", "'Liberation Serif'"),
        ("monospace", "'Liberation Mono'"),
    ];
    // A missing letter is drawn as a box, so two texts of one length would look the same.
    let scripts = [
        ("Japanese", "ひらカタ", "がなナカ"),
        ("Chinese", "简体汉语", "繁體漢語"),
        ("Korean", "한국어글", "서울부산"),
        ("Hindi", "कमलनयन", "भरतवचन"),
        ("Thai", "ภาษาไทย", "กรงเทพม"),
        ("Arabic", "عربي", "سلمت"),
        ("Hebrew", "שלום", "תודה"),
        ("emoji", "🎬🚀", "🍣🎉"),
        ("unassigned", "\u{378}\u{379}", "\u{380}\u{381}"),
    ];
    let font = |family: &str| format!("32px {family}");
    let mut rows: Vec<_> = generic
        .map(|(name, real)| vec![(font(name), "Hamburg"), (font(real), "Hamburg")])
        .into();
    rows.extend(scripts.map(|(_, first, second)| vec![(font("Inter"), first), (font("Inter"), second)]));
    let picture = draw(&daemon.create(), "", &rows);
    let is_same = |row| picture.cell(0, row, WIDTH, HEIGHT) == picture.cell(1, row, WIDTH, HEIGHT);

    for (row, (name, _)) in generic.into_iter().enumerate() {
        assert!(is_same(row), "{name}");
    }
    assert!(picture.cell(0, 0, WIDTH, HEIGHT) != picture.cell(0, 3, WIDTH, HEIGHT));
    for (index, (script, ..)) in scripts.into_iter().enumerate() {
        assert_eq!(is_same(generic.len() + index), script == "unassigned", "{script}");
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow: `make test-remotion` runs it"]
    fn every_family_is_drawn_in_each_of_its_weights_with_or_without_load_font() {
        let daemon = remotion_daemon(&[]);
        let sandbox = daemon.create();
        // The last row is the control: a family that is not there.
        let names = FAMILIES.iter().map(|family| family.0).chain(["No Such Family"]);
        let row_of = |name: &str| {
            let weights = (1..=9).map(|step| (format!("{step}00 32px '{name}'"), "Hamburg"));
            weights
                .chain([
                    (format!("italic 32px '{name}'"), "Hamburg"),
                    (format!("32px '{name}'"), "Łźőřğ"),
                ])
                .collect()
        };
        let rows: Vec<Vec<_>> = names.map(row_of).collect();
        let picture = draw(&sandbox, "", &rows);
        let cell = |column, row| picture.cell(column, row, WIDTH, HEIGHT);

        for (row, (name, lightest, heaviest, has_italics)) in FAMILIES.into_iter().enumerate() {
            for other in row + 1..rows.len() {
                // Ink does not depend on the line's height, which follows the family even if its letters don't.
                assert_ne!(
                    cell(3, row).ink(),
                    cell(3, other).ink(),
                    "{name} looks like row {other}"
                );
                assert_ne!(
                    cell(ACCENTED, row).ink(),
                    cell(ACCENTED, other).ink(),
                    "{name} lacks accented letters"
                );
            }
            // Space Mono has a regular and a bold alone.
            let weights = (lightest..=heaviest).step_by(if name == "Space Mono" { 300 } else { 100 });
            let inks: Vec<u64> = weights.map(|weight| cell(weight / 100 - 1, row).ink()).collect();
            assert!(
                inks[0] > 0 && inks.is_sorted_by(|lighter, heavier| lighter < heavier),
                "{name}: {inks:?}"
            );
            assert_eq!(cell(ITALIC, row) != cell(3, row), has_italics, "{name}");
        }
        assert_eq!(
            sandbox.sh("ls /usr/local/share/fonts/*/LICENSE | wc -l"),
            FAMILIES.len().to_string()
        );

        let load = |family: &str| {
            let module = family.replace(' ', "");
            format!("import * as {module} from '@remotion/google-fonts/{module}'; {module}.loadFont();\n")
        };
        let all: String = FAMILIES.iter().map(|family| load(family.0)).collect();
        // The package has another name for one family.
        let renamed = |row: &Vec<(String, &'static str)>| {
            row.iter()
                .map(|(font, text)| (font.replace("Sans 3", "Sans Three"), *text))
                .collect()
        };
        assert!(draw(&sandbox, &all, &rows.iter().map(renamed).collect::<Vec<_>>()) == picture);

        sandbox.write_scene(100, 100, &format!("{} const Main = () => null;", load("Zilla Slab")));
        let failed = sandbox
            .exec(&["npx", "remotion", "still", "Main", "out/a.png"])
            .output(500);
        let cause = r#"The font "Zilla Slab" is not in the sandbox's image"#;
        assert!(
            failed.contains(cause) && failed.contains("SANDBOX_EGRESS_ALLOW") && !failed.contains("delayRender"),
            "{failed}"
        );
    }
}
