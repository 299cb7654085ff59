//! The preview server as a test sees it, and projects that differ from the template.

use super::{Daemon, Reply, Sandbox, Value, engine, json, with};
use std::fs;

pub const CONFIG_IMPORT: &str = "import {Config} from '@remotion/cli/config';\n";

impl Daemon {
    /// The sum of the series of `sandbox_previews_total` that have this label, such as `reason="busy"`.
    pub fn previews(&self, label: &str) -> usize {
        let metrics = String::from_utf8(self.send("GET", "/metrics", ()).bytes).unwrap();
        let series = metrics
            .lines()
            .filter(|line| line.starts_with("sandbox_previews_total{") && line.contains(label));
        let counts = series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap());
        counts.reduce(|sum, count| sum + count).unwrap()
    }

    /// How many commands the server has answered, and from how many it has stepped aside.
    pub fn preview_counts(&self) -> [usize; 2] {
        [r#"result="answered""#, r#"result="stepped_aside""#].map(|label| self.previews(label))
    }
}

impl Sandbox {
    pub fn exec_with(&self, argv: &[&str], fields: Value) -> Reply {
        self.post("/exec", with(json!({"command": argv[0], "args": argv[1..]}), fields))
    }

    pub fn exec_stock(&self, argv: &[&str]) -> Reply {
        self.exec_with(argv, json!({"env": {"SANDBOX_PREVIEW": "off"}}))
    }

    /// `colour` is an expression, for which `before` can declare something.
    pub fn write_filled_scene(&self, before: &str, colour: &str) {
        let main = format!("const Main = () => <div style={{{{flex: 1, background: {colour}}}}} />;");
        self.write_scene(64, 64, &format!("{before}\n{main}"));
    }

    /// Replaces all packages with those of `integration/other-remotion`.
    pub fn use_other_remotion(&self) {
        let archive = fs::read(engine::state().join("other-remotion/packages.tar")).unwrap();
        self.file("PUT", "/files/raw", "tmp/packages.tar", archive).json(200);
        self.sh("rm -r node_modules/* node_modules/.bin; tar -xf tmp/packages.tar; rm tmp/packages.tar");
    }

    /// The workflow engine's template is an ES module, and leaves more to TypeScript's defaults.
    pub fn use_the_engines_settings(&self) {
        self.sh(r#"npm pkg set type=module; sed -i -E '/"(lib|noEmit|resolveJsonModule)"/d' tsconfig.json"#);
    }

    pub fn use_tailwind(&self) {
        let tailwind = "import {enableTailwind} from '@remotion/tailwind-v4';\n";
        let config = format!("{CONFIG_IMPORT}{tailwind}Config.overrideWebpackConfig(enableTailwind);");
        self.write("remotion.config.ts", config);
        self.write("src/index.css", "@import 'tailwindcss';");
        self.write(
            "src/index.ts",
            format!("import './index.css';\n{}", self.text("src/index.ts")),
        );
    }
}
