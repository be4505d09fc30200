<View>
  <Number name="label" toName="text" />
  <Text name="text" value="$text" />
</View>
